package validation

import (
	"encoding/json"
	"strings"

	kubejson "k8s.io/apimachinery/pkg/util/json"

	"oarlock.dev/sdk"
)

// A Request is one review, as the API server would present it to CEL.
type Request struct {
	// Object and OldObject may be nil.
	Object, OldObject map[string]any
	Attributes        map[string]any
	// IsChild says that the object is a controller's child, which the host has yet to write.
	IsChild bool
}

// NewRequest gives an object from a file or from a controller the defaults that the API server would give it.
func NewRequest(review *oarlock.Review[json.RawMessage]) (*Request, error) {
	request := new(Request)
	for into, content := range map[*map[string]any]*json.RawMessage{
		&request.Object:     review.Object,
		&request.OldObject:  review.OldObject,
		&request.Attributes: &review.RawAttributes,
	} {
		if content == nil {
			continue
		}
		if err := Decode(*content, into); err != nil {
			return nil, err
		}
	}

	attributes := request.Attributes
	// Only a request from the API server has a uid, so no user can pass for the host.
	if user := review.UserInfo.Username; attributes["uid"] == nil && user != "oarlock:audit" {
		request.IsChild = strings.HasPrefix(user, "oarlock/")
		for _, object := range []map[string]any{request.Object, request.OldObject} {
			AddDefaults(object, review.Kind.Group, review.Kind.Kind)
		}
	}
	setDefault(attributes, "requestKind", attributes["kind"])
	setDefault(attributes, "requestResource", attributes["resource"])
	setDefault(child(attributes, "userInfo"), "groups", []any{"system:authenticated"})
	if review.Kind.Group == "" && review.Kind.Kind == "Namespace" {
		attributes["namespace"] = review.Name
	} else if review.Namespace == "" {
		delete(attributes, "namespace")
	}
	return request, nil
}

// Decode keeps whole numbers as integers, as the API server does.
func Decode(content []byte, into *map[string]any) error {
	return kubejson.Unmarshal(content, into)
}
