// Package inventory serves data.inventory to OPA from the plugin's reads. It asks the host only for
// what a rule looks up while it is evaluated, so most verdicts read nothing.
package inventory

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/util"

	"oarlock.dev/sdk"
)

// A Reader reads objects for one verdict, each list once.
type Reader struct {
	Context *oarlock.Context
	// IsExcluded says whether Gatekeeper's Config keeps a namespace out of the inventory.
	IsExcluded func(namespace string) bool

	lists map[list][]map[string]any
}

type list struct {
	kind      Kind
	namespace string
}

// objects returns those of one namespace, or of all for "*".
func (r *Reader) objects(kind Kind, namespace string) ([]map[string]any, error) {
	key := list{kind, namespace}
	if known, isKnown := r.lists[key]; isKnown {
		return known, nil
	}
	raw := oarlock.Kind[json.RawMessage]{APIVersion: kind.APIVersion(), Kind: kind.Kind}
	found, err := raw.Select(r.Context, namespace, "")
	if failure, is := errors.AsType[*oarlock.Failure](err); is && failure.Reason == "NotGranted" && namespace != "*" {
		// The namespace is outside the grant. It counts as empty, as it does in a list of all, unless
		// the kind is not granted at all.
		_, err = r.objects(kind, "*")
	}
	if err != nil {
		return nil, err
	}

	objects := make([]map[string]any, len(found))
	for index, content := range found {
		if err := util.UnmarshalJSON(content, &objects[index]); err != nil {
			return nil, err
		}
	}
	if r.lists == nil {
		r.lists = map[list][]map[string]any{}
	}
	r.lists[key] = objects
	return objects, nil
}

// A Store is the inventory as one template sees it.
type Store struct {
	storage.WritesNotSupported
	storage.PolicyNotSupported
	storage.TriggersNotSupported

	Reader *Reader
	Kinds  []Kind
}

// Read returns what is at or below one of these paths:
//
//	inventory/cluster/APIVERSION/KIND/NAME
//	inventory/namespace/NAMESPACE/APIVERSION/KIND/NAME
func (s Store) Read(_ context.Context, _ storage.Transaction, path storage.Path) (any, error) {
	absent := &storage.Error{Code: storage.NotFoundErr}
	if len(path) == 0 || path[0] != "inventory" {
		return nil, absent
	}
	namespace := "*"
	kindPath := path[min(2, len(path)):]
	if len(path) > 2 && path[1] == "namespace" {
		namespace = path[2]
		kindPath = path[3:]
	}

	tree := map[string]any{}
	for _, kind := range s.Kinds {
		if (len(kindPath) > 0 && kindPath[0] != kind.APIVersion()) || (len(kindPath) > 1 && kindPath[1] != kind.Kind) {
			continue
		}
		objects, err := s.Reader.objects(kind, namespace)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			s.insert(tree, kind, object)
		}
	}

	var value any = tree
	for _, step := range path[1:] {
		var exists bool
		if value, exists = descend(value, step); !exists {
			return nil, absent
		}
	}
	return value, nil
}

func (s Store) insert(tree map[string]any, kind Kind, object map[string]any) {
	metadata, _ := object["metadata"].(map[string]any)
	name, _ := metadata["name"].(string)
	namespace, _ := metadata["namespace"].(string)
	apiVersion, _ := object["apiVersion"].(string)

	path := []string{"cluster", apiVersion, kind.Kind}
	if namespace != "" {
		if s.Reader.IsExcluded(namespace) {
			return
		}
		path = []string{"namespace", namespace, apiVersion, kind.Kind}
	}
	for _, step := range path {
		below, exists := tree[step].(map[string]any)
		if !exists {
			below = map[string]any{}
			tree[step] = below
		}
		tree = below
	}
	tree[name] = object
}

func descend(value any, step string) (below any, exists bool) {
	switch value := value.(type) {
	case map[string]any:
		below, exists = value[step]
	case []any:
		index, err := json.Number(step).Int64()
		if err == nil && index >= 0 && index < int64(len(value)) {
			return value[index], true
		}
	}
	return below, exists
}

// A Transaction does nothing, since nothing is written.
type Transaction struct{}

// ID is part of storage.Transaction.
func (Transaction) ID() uint64 {
	return 0
}

// NewTransaction is part of storage.Store.
func (Store) NewTransaction(context.Context, ...storage.TransactionParams) (storage.Transaction, error) {
	return Transaction{}, nil
}

// Commit is part of storage.Store.
func (Store) Commit(context.Context, storage.Transaction) error {
	return nil
}

// Abort is part of storage.Store.
func (Store) Abort(context.Context, storage.Transaction) {}

// Truncate is part of storage.Store.
func (Store) Truncate(context.Context, storage.Transaction, storage.TransactionParams, storage.Iterator) error {
	return &storage.Error{Code: storage.WritesNotSupportedErr}
}
