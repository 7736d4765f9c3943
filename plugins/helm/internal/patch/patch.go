// Package patch changes rendered objects as Kustomize's `patches` and `images` do.
package patch

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

// MaxLength is the most bytes in the text of one patch.
const MaxLength = 256 << 10

// A Patch is one entry of `patches` or of `images`. It is the same after a trip through JSON.
type Patch struct {
	// Field says where the entry was written, such as "spec.oarlock.patches[0]".
	Field string `json:"field"`
	// Text is a strategic merge patch or a JSON patch, in YAML or JSON.
	Text string `json:"patch,omitempty"`
	// Target is nil if a strategic merge patch names its object itself.
	Target *Target `json:"target,omitempty"`
	// Image is set in place of Text and Target.
	Image *Image `json:"image,omitempty"`
	// IsConfined keeps the patch from changing what has an effect outside the release's namespace.
	IsConfined bool `json:"confined,omitempty"`
}

// An edit is a parsed patch, or one document of it.
type edit struct {
	// choose returns the subjects to change.
	choose func([]*subject) ([]*subject, error)
	// change returns nil to delete the object. It does not alter its argument.
	change func(object.Object) (object.Object, error)
}

// A subject is an object that is being patched.
type subject struct {
	// object is nil once it has been deleted.
	object object.Object
	// ids has the identity that the chart gave it first, and the present one last.
	ids []resid.ResId
}

func idOf(manifest object.Object) resid.ResId {
	group, version := resid.ParseGroupVersion(manifest.APIVersion())
	return resid.NewResIdWithNamespace(resid.NewGvk(group, version, manifest.Kind()), manifest.Name(), manifest.Ref().Namespace)
}

// Check fails if the patch could be applied to no chart. The error does not name the patch's field.
func (p Patch) Check() error {
	_, err := p.edits()
	return err
}

func (p Patch) edits() ([]edit, error) {
	if p.Image != nil {
		return p.Image.edits()
	}
	if len(p.Text) > MaxLength {
		return nil, fmt.Errorf("the patch has %d bytes, and the limit is %d", len(p.Text), MaxLength)
	}
	text := strings.TrimPrefix(p.Text, "\uFEFF")
	documents, err := documentsIn(text)
	if err != nil {
		return nil, fmt.Errorf("the patch is not YAML: %w", err)
	}
	if len(documents) == 0 {
		return nil, errors.New("the patch is empty")
	}
	_, isJSONPatch := documents[0].([]any)
	if len(documents) > 1 && (isJSONPatch || p.Target != nil) {
		return nil, errors.New("only a strategic merge patch without a target may have several YAML documents")
	}
	if isJSONPatch {
		return jsonEdits(text, p.Target)
	}
	return mergeEdits(documents, p.Target)
}

// Apply applies the patches in order to the objects of a release in this namespace. The result has one
// entry for each object, which is nil if a patch has deleted it. An error is an *oarlock.Failure.
func Apply(patches []Patch, objects []object.Object, namespace string) ([]object.Object, error) {
	subjects := make([]*subject, len(objects))
	for index, each := range objects {
		subjects[index] = &subject{object: each, ids: []resid.ResId{idOf(each)}}
	}
	for _, patch := range patches {
		if err := patch.apply(subjects, namespace); err != nil {
			return nil, oarlock.Stalled("PatchFailed", "%s: %v", patch.Field, err)
		}
	}
	patched := make([]object.Object, len(objects))
	for index, each := range subjects {
		patched[index] = each.object
	}
	return patched, nil
}

func (p Patch) apply(subjects []*subject, namespace string) error {
	edits, err := p.edits()
	if err != nil {
		return err
	}
	for _, edit := range edits {
		remaining := slices.DeleteFunc(slices.Clone(subjects), func(each *subject) bool { return each.object == nil })
		chosen, err := edit.choose(remaining)
		if err != nil {
			return err
		}
		for _, each := range chosen {
			changed, err := edit.change(each.object)
			if err == nil && changed != nil {
				err = p.checkChange(each, changed, remaining, namespace)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", each.object.Key(namespace), err)
			}
			each.object = changed
			if changed != nil {
				each.ids = append(each.ids, idOf(changed))
			}
		}
	}
	return nil
}

// checkChange fails if the subject may not become this object.
func (p Patch) checkChange(of *subject, changed object.Object, all []*subject, namespace string) error {
	if changed.APIVersion() == "" || changed.Kind() == "" || changed.Name() == "" {
		return errors.New("the patch leaves it without an apiVersion, a kind or a name")
	}
	before, after := of.object.Key(namespace), changed.Key(namespace)
	hasKey := func(other *subject) bool { return other.object != nil && other.object.Key(namespace) == after }
	if before != after && slices.ContainsFunc(all, hasKey) {
		return fmt.Errorf("the patch makes it a second %s", after)
	}

	if !p.IsConfined || reflect.DeepEqual(of.object, changed) {
		return nil
	}
	before.Name = after.Name
	if before != after || !isLocal(of.object, namespace) {
		return errors.New("a release's own patch may not change RBAC, an object that may be outside the release's namespace, " +
			"or an object's kind or namespace; move the patch to the controller's config, or pack the chart with `trustPatches: true` in oarlock.yaml")
	}
	return nil
}

// isLocal reports whether an object is known to be in the namespace, and grants no rights. The
// controller may write roles with any rights, so whoever could patch one could have them all.
func isLocal(manifest object.Object, namespace string) bool {
	id := idOf(manifest)
	if id.Group == "rbac.authorization.k8s.io" || object.IsClusterScoped(id.Group, id.Kind) || id.IsClusterScoped() {
		return false
	}
	// Only its namespace says that an object of a custom kind has one.
	return id.Namespace == namespace || (id.Namespace == "" && object.IsBuiltIn(id.Group, id.Kind))
}
