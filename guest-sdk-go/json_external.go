package oarlock

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"oarlock.dev/sdk/internal/pointer"
)

// A JSONExternal is a JSON document that is read by GET, written by PUT or POST, and removed by DELETE. It is up to
// date if it has every field of Body, whatever the server has added.
type JSONExternal struct {
	Endpoint string
	// Path may have a query, which is used only for reading.
	Path string
	Body any
	// Compare, if set, is compared in place of Body. Use it if the server does not show what it is sent.
	Compare any
	// CreateAt, if set, is the path to which a POST creates it, in place of a PUT to its own.
	CreateAt string
	// UpdateWith is the method of an update. The default is PUT.
	UpdateWith string
	// WriteAt, if set, is where it is written and deleted, in place of Path.
	WriteAt string
	// ListedAt is for a server that assigns the id. The external is the item of the list at this path that has Body's
	// values for Keys, and is created by a POST there. Path then has {id} in it.
	ListedAt string
	Keys     []string
	// Items is a JSON Pointer to the list in the reply, and ID one to the id in an item. The default ID is "/id".
	Items string
	ID    string
	// NeedsReply says that the reply to its creation holds something that is told only once, such as a token. If that
	// reply is lost, it is deleted and created again. An update would replace the reply, so a change to Body recreates
	// it too, once that is confirmed.
	NeedsReply bool
}

// Name is the path, or that of the list with the keys as a query.
func (e JSONExternal) Name() string {
	if e.ListedAt == "" {
		return withoutQuery(e.Path)
	}
	values := e.keyValues()
	var keys []string
	for _, key := range slices.Sorted(slices.Values(e.Keys)) {
		keys = append(keys, key+"="+Escape(fmt.Sprint(values[key])))
	}
	return withoutQuery(e.ListedAt) + "?" + strings.Join(keys, "&")
}

// Read returns the document as the server has it, and whether it exists. Its numbers are of the type [json.Number].
func (e JSONExternal) Read(endpoints Endpoints) (any, bool, error) {
	reply, err := endpoints.HTTPGet(e.Endpoint, cmp.Or(e.ListedAt, e.Path))
	if err != nil || reply.IsNotFound() {
		return nil, false, err
	} else if !reply.IsSuccess() {
		return nil, false, e.unexpected("answers " + strconv.Itoa(reply.Status))
	} else if len(reply.Body) > 0 && !json.Valid(reply.Body) {
		return nil, false, e.unexpected("answers with no JSON")
	}
	found := untyped(json.RawMessage(reply.Body))
	if e.ListedAt == "" {
		return found, true, nil
	}

	items, isList := pointer.Get(found, e.Items).([]any)
	keys := e.keyValues()
	items = slices.DeleteFunc(items, func(item any) bool { return !holds(item, keys) })
	isNext := func(it Header) bool {
		return it.Name == "link" && strings.Contains(strings.ReplaceAll(it.Value, `"`, ""), "rel=next")
	}
	switch {
	case !isList:
		return nil, false, e.unexpected("answers with no list")
	case len(items) > 1:
		return nil, false, e.unexpected("lists it more than once")
	case len(items) == 1:
		return items[0], true, nil
	case slices.ContainsFunc(reply.Headers, isNext):
		return nil, false, e.unexpected("answers with one of several pages")
	}
	return nil, false, nil
}

// AddTo reads it, and adds it to the response with the request that brings it up to date, if it needs one.
func (e JSONExternal) AddTo(endpoints Endpoints, response *Response) (*Child, error) {
	path := cmp.Or(e.WriteAt, withoutQuery(e.Path))
	external := External{Endpoint: e.Endpoint, Name: e.Name(), Delete: &HTTPRequest{Method: "DELETE", Path: path}}
	if e.ListedAt != "" {
		external.LookUpID = &IDLookup{Path: e.ListedAt, Items: e.Items, Fields: e.keyValues(), ID: cmp.Or(e.ID, "/id")}
	}
	found, exists, err := e.Read(endpoints)
	switch post := cmp.Or(e.CreateAt, withoutQuery(e.ListedAt)); {
	case err != nil:
	case !exists && post != "":
		external.Write, err = JSONRequest("POST", post, e.Body)
	case !exists:
		external.Write, err = JSONRequest("PUT", path, e.Body)
	// If it is not the parent's, the host adopts it or reports that its name is taken.
	case endpoints.OwnsExternal(e.Endpoint, external.Name):
		external.Write, err = e.update(endpoints, found, path)
	}
	if err != nil {
		return nil, err
	}
	return response.AddExternal(external), nil
}

func (e JSONExternal) update(endpoints Endpoints, found any, path string) (*HTTPRequest, error) {
	if e.ListedAt != "" {
		id := pointer.Get(found, cmp.Or(e.ID, "/id"))
		if id == nil {
			return nil, e.unexpected("lists it with no id")
		}
		path = strings.ReplaceAll(path, "{id}", Escape(fmt.Sprint(id)))
	}
	compared := e.Compare
	if compared == nil {
		compared = e.Body
	}
	isCurrent := holds(found, untyped(compared))
	if e.NeedsReply && (!isCurrent || endpoints.LastReply(e.Endpoint, e.Name()) == nil) {
		return &HTTPRequest{Method: "DELETE", Path: path}, nil
	} else if isCurrent {
		return nil, nil
	}
	return JSONRequest(cmp.Or(e.UpdateWith, "PUT"), path, e.Body)
}

func (e JSONExternal) keyValues() map[string]any {
	body, _ := untyped(e.Body).(map[string]any)
	values := map[string]any{}
	for _, key := range e.Keys {
		values[key] = body[key]
	}
	return values
}

func (e JSONExternal) unexpected(fault string) error {
	return Stalled("UnexpectedReply", "GET %s at the endpoint %s %s", cmp.Or(e.ListedAt, e.Path), e.Endpoint, fault)
}

func withoutQuery(path string) string {
	path, _, _ = strings.Cut(path, "?")
	return path
}

// untyped returns the value as maps and lists, or nil if it cannot be encoded.
func untyped(value any) (decoded any) {
	encoded, _ := json.Marshal(value)
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&decoded)
	return decoded
}

// holds reports whether found has all that wanted has.
func holds(found, wanted any) bool {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := found.(map[string]any)
		for name, value := range wanted {
			if !holds(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, isList := found.([]any)
		return (isList || found == nil) && slices.EqualFunc(items, wanted, holds)
	case json.Number:
		if number, is := found.(json.Number); is && strings.ContainsAny(string(number+wanted), ".eE") {
			one, _ := number.Float64()
			other, _ := wanted.Float64()
			return one == other
		}
	}
	return reflect.DeepEqual(found, wanted)
}
