package oarlocktest

import (
	"testing"

	"oarlock.dev/sdk"
)

func TestAnExternalIsWrittenUntilTheEndpointShowsIt(t *testing.T) {
	queue := oarlock.JSONExternal{Endpoint: "broker", Path: "/queues/a", Body: map[string]any{"size": 1}}
	write := func(host Host) *oarlock.HTTPRequest {
		child, err := queue.AddTo(LazyRequest(host, &struct{}{}), &oarlock.Response{})
		if err != nil {
			t.Fatal(err)
		}
		return child.External.Write
	}
	withSize := func(size int) Host {
		return Host{Endpoints: Endpoints{
			Replies:   map[string]map[string]*oarlock.HTTPReply{"broker": {"/queues/a": Reply(200, map[string]any{"size": size, "id": 7})}},
			Externals: map[string]map[string]*oarlock.HTTPReply{"broker": {"/queues/a": nil}},
		}}
	}
	if write(Host{}) == nil || write(withSize(2)) == nil || write(withSize(1)) != nil {
		t.Error("it must be written while it is missing or differs, and only then")
	}
}
