package main

import (
	"encoding/json"

	"oarlock.dev/sdk"
)

const endpoint = "api"

func requestOf(sent *Sent) *oarlock.HTTPRequest {
	if sent == nil {
		return nil
	} else if sent.JSON == nil {
		return &oarlock.HTTPRequest{Method: sent.Method, Path: sent.Path}
	}
	// It has just been decoded, so it can be encoded.
	request, _ := oarlock.JSONRequest(sent.Method, sent.Path, sent.JSON)
	return request
}

func summaryOf(reply *oarlock.HTTPReply) any {
	if reply == nil {
		return nil
	}
	headers := [][]string{}
	for _, header := range reply.Headers {
		headers = append(headers, []string{header.Name, header.Value})
	}
	return []any{reply.Status, headers, string(reply.Body)}
}

func addJSONExternal(request *Request, response *oarlock.Response, step Step) error {
	external := oarlock.JSONExternal{Endpoint: endpoint}
	given, err := json.Marshal(step.Manifest)
	if err == nil {
		err = json.Unmarshal(given, &external)
	}
	if err == nil {
		_, err = external.AddTo(request, response)
	}
	return err
}
