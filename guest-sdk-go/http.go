package oarlock

import (
	"encoding/json"
	"fmt"
	"strings"
)

// A Header is one header of a request or a reply. In a reply, its name is in lower case.
type Header struct {
	Name  string
	Value string
}

// An HTTPRequest is sent by the host, which adds the endpoint's URL and its login.
type HTTPRequest struct {
	// Method is PUT, POST, PATCH or DELETE.
	Method string
	// Path begins with "/", is percent-encoded, and may have a query. See [Escape].
	Path    string
	Headers []Header
	Body    []byte
}

// JSONRequest returns a request with this body and its Content-Type.
func JSONRequest(method, path string, body any) (*HTTPRequest, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, fmt.Errorf("the body of %s %s cannot be encoded: %w", method, path, err)
	}
	return &HTTPRequest{Method: method, Path: path, Headers: []Header{{"content-type", "application/json"}}, Body: encoded}, nil
}

// An HTTPReply has no header that carries a login.
type HTTPReply struct {
	Status  int
	Headers []Header
	Body    []byte
}

// IsSuccess reports whether the status is 2xx.
func (r *HTTPReply) IsSuccess() bool {
	return r.Status/100 == 2
}

// IsNotFound reports whether the status is 404 or 410.
func (r *HTTPReply) IsNotFound() bool {
	return r.Status == 404 || r.Status == 410
}

// Decode reads the JSON body into value, which is a pointer. An empty body leaves it as it is.
func (r *HTTPReply) Decode(value any) error {
	if len(r.Body) == 0 {
		return nil
	}
	return decode(r.Body, value, "UnexpectedReply", "its reply")
}

// Escape percent-encodes text for one segment of a path, or for a value in a query.
func Escape(text string) string {
	var escaped strings.Builder
	for _, it := range []byte(text) {
		if 'a' <= it|0x20 && it|0x20 <= 'z' || strings.IndexByte("0123456789-._~", it) >= 0 {
			escaped.WriteByte(it)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", it)
		}
	}
	return escaped.String()
}

// Endpoints gives a reconciler the HTTP APIs that it has been granted. A [Request] and a [LazyRequest] have it.
// It is implemented by this module alone, and may gain methods.
type Endpoints interface {
	// HTTPGet reads a path. The host polls it, and calls the plugin again when the reply changes. A 404 is a reply.
	// If the read fails, the host uses nothing of this call's response.
	HTTPGet(endpoint, path string) (*HTTPReply, error)
	// OwnsExternal reports whether this parent has made or adopted the external.
	OwnsExternal(endpoint, name string) bool
	// LastReply returns the reply to the external's last write, or nil unless that succeeded. The host has stored
	// it, so it can hold what a server tells only once, such as a new token.
	LastReply(endpoint, name string) *HTTPReply
}

// An ExternalRef names an external.
type ExternalRef struct {
	Endpoint string
	Name     string
}

// An External is something outside the cluster that should exist. [JSONExternal] makes one for the usual API.
type External struct {
	Endpoint string
	Name     string
	// Write makes it as it should be, and is nil if it is so already. After a write the host reads afresh and calls
	// the plugin again.
	Write *HTTPRequest
	// Delete is sent when the external is pruned, or the parent goes.
	Delete *HTTPRequest
	// LookUpID is for an external whose id the server assigns.
	LookUpID *IDLookup
}

// An IDLookup has the host read the JSON list at Path before it sends a delete. It finds the item that has Fields,
// and puts that item's id in place of {id} in the delete's path.
type IDLookup struct {
	Path string
	// Items is a JSON Pointer to the list in the reply.
	Items  string
	Fields any
	// ID is a JSON Pointer to the id in an item.
	ID string
}
