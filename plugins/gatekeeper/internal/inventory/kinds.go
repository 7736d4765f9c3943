package inventory

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/version"
)

// Annotation names the kinds that a template reads.
const Annotation = "metadata.gatekeeper.sh/requires-sync-data"

// A Kind is one that the inventory holds.
type Kind struct {
	Group   string
	Version string
	Kind    string
}

// APIVersion is the group and the version, as an object has them.
func (k Kind) APIVersion() string {
	return strings.TrimPrefix(k.Group+"/"+k.Version, "/")
}

// Required returns the kinds that the [Annotation] names, each in one version.
//
// The annotation is a list of requirements, and each requirement is a list of alternatives. Some
// templates list kinds as alternatives although they need them all, so every alternative is returned.
func Required(annotation string) ([]Kind, error) {
	// The value is usually JSON within a further pair of quotes.
	annotation = strings.Trim(annotation, "\" \r\n")
	if annotation == "" {
		return nil, nil
	}
	var requirements [][]struct{ Groups, Versions, Kinds []string }
	if err := json.Unmarshal([]byte(annotation), &requirements); err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", Annotation, err)
	}

	var all []Kind
	for _, entry := range slices.Concat(requirements...) {
		for _, group := range entry.Groups {
			for _, version := range entry.Versions {
				for _, kind := range entry.Kinds {
					all = AddStablest(all, Kind{group, version, kind})
				}
			}
		}
	}
	return all, nil
}

// IsSame says whether two kinds differ at most in their version.
func (k Kind) IsSame(other Kind) bool {
	return k.Group == other.Group && k.Kind == other.Kind
}

// AddStablest adds a kind to a list. Of two versions it keeps the one that Kubernetes prefers, and it leaves out the
// group extensions, which Kubernetes no longer serves.
func AddStablest(kinds []Kind, added Kind) []Kind {
	if added.Group == "extensions" {
		return kinds
	}
	for index, known := range kinds {
		if known.IsSame(added) {
			if version.CompareKubeAwareVersionStrings(added.Version, known.Version) > 0 {
				kinds[index] = added
			}
			return kinds
		}
	}
	return append(kinds, added)
}
