package oarlocktest

import "oarlock.dev/sdk"

// Endpoints stands in for [oarlock.Endpoints]. Both maps are by endpoint first.
type Endpoints struct {
	// Replies are by path, query included. Any other path is not found.
	Replies map[string]map[string]*oarlock.HTTPReply
	// Externals are those that the parent owns, by name, each with the reply to its last write or with nil.
	Externals map[string]map[string]*oarlock.HTTPReply
}

// Reply returns a reply with a JSON body.
func Reply(status int, body any) *oarlock.HTTPReply {
	return &oarlock.HTTPReply{Status: status, Body: encode(body)}
}

// HTTPGet returns one of the Replies, or a 404.
func (e Endpoints) HTTPGet(endpoint, path string) (*oarlock.HTTPReply, error) {
	if reply := e.Replies[endpoint][path]; reply != nil {
		return reply, nil
	}
	return &oarlock.HTTPReply{Status: 404}, nil
}

// OwnsExternal reports whether it is among the Externals.
func (e Endpoints) OwnsExternal(endpoint, name string) bool {
	_, owns := e.Externals[endpoint][name]
	return owns
}

// LastReply returns the reply that it has among the Externals.
func (e Endpoints) LastReply(endpoint, name string) *oarlock.HTTPReply {
	return e.Externals[endpoint][name]
}
