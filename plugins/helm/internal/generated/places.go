package generated

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

// places has the fields of several objects. A field's place is its object's prefix and its path.
type places map[string]object.Field

// prefixOf returns an object's kind, namespace and name, with a space after them.
func prefixOf(each object.Object, releaseNamespace string) string {
	key := each.Key(releaseNamespace)
	return key.Kind + " " + key.Namespace + "/" + key.Name + " "
}

func splitPlace(place string) (prefix, path string) {
	kind, rest, _ := strings.Cut(place, " ")
	name, path, _ := strings.Cut(rest, " ")
	return kind + " " + name + " ", path
}

func isInJobOrPod(place string) bool {
	return strings.HasPrefix(place, "Job ") || strings.HasPrefix(place, "Pod ")
}

func placesOf(objects []object.Object, releaseNamespace string) places {
	all := places{}
	for _, each := range objects {
		all.add(prefixOf(each, releaseNamespace), each)
	}
	return all
}

func (p places) add(prefix string, each object.Object) {
	for path, field := range each.Fields() {
		p[prefix+path] = field
	}
}

// placesLike is like [placesOf], but gives an object with a generated name the places of its
// counterpart among the objects of another render.
func placesLike(model, objects []object.Object, releaseNamespace string) places {
	prefixes := map[string]bool{}
	for _, each := range objects {
		prefixes[prefixOf(each, releaseNamespace)] = true
	}
	isInModel := map[string]bool{}
	unpaired := map[string][]object.Object{}
	for _, each := range model {
		prefix := prefixOf(each, releaseNamespace)
		if isInModel[prefix] = true; !prefixes[prefix] {
			unpaired[each.Kind()] = append(unpaired[each.Kind()], each)
		}
	}

	all := places{}
	for _, each := range objects {
		prefix := prefixOf(each, releaseNamespace)
		if candidates := unpaired[each.Kind()]; !isInModel[prefix] && len(candidates) > 0 {
			// Only hooks are ordered by their names.
			index := 0
			if each.Annotation("helm.sh/hook") != "" {
				index = mostAlike(each, candidates)
			}
			prefix = prefixOf(candidates[index], releaseNamespace)
			unpaired[each.Kind()] = slices.Delete(candidates, index, index+1)
		}
		all.add(prefix, each)
	}
	return all
}

// mostAlike returns the index of the candidate that has the most bytes in common with the object.
func mostAlike(each object.Object, candidates []object.Object) int {
	fields := each.Fields()
	scores := make([]int, len(candidates))
	for index, candidate := range candidates {
		for path, field := range candidate.Fields() {
			other := fields[path].Text
			for at := range min(len(other), len(field.Text)) {
				if other[at] == field.Text[at] {
					scores[index]++
				}
			}
		}
	}
	return slices.Index(scores, slices.Max(scores))
}

// comparePlaces puts Secrets before all else.
func comparePlaces(a, b string) int {
	rank := func(place string) int {
		if strings.HasPrefix(place, "Secret ") {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
}

// shortestText is the length below which a text would also be found by chance.
const shortestText = 4

// A sighting is the first occurrence of a text in a field.
type sighting struct {
	place  string
	offset int
}

// find returns where each text occurs, in the order of [comparePlaces]. It reads each field once,
// however many texts there are.
func (p places) find(texts []string) map[string][]sighting {
	// A text is known by four bytes from its middle, since all certificates begin and end alike.
	middle := func(text string) int { return (len(text) - shortestText) / 2 }
	bucket := func(window uint32) uint32 { return window * 2654435761 >> 16 }
	byWindow := map[uint32][]string{}
	var mayMatch [1 << 16]bool
	for _, text := range texts {
		if len(text) >= shortestText {
			window := binary.BigEndian.Uint32([]byte(text[middle(text):][:shortestText]))
			byWindow[window] = append(byWindow[window], text)
			mayMatch[bucket(window)] = true
		}
	}
	found := map[string][]sighting{}
	if len(byWindow) == 0 {
		return found
	}

	for place, field := range p {
		var window uint32
		for index := range len(field.Text) {
			if window = window<<8 | uint32(field.Text[index]); !mayMatch[bucket(window)] {
				continue
			}
			for _, text := range byWindow[window] {
				start, seen := index+1-shortestText-middle(text), found[text]
				if start >= 0 && strings.HasPrefix(field.Text[start:], text) && (seen == nil || seen[len(seen)-1].place != place) {
					found[text] = append(seen, sighting{place: place, offset: start})
				}
			}
		}
	}
	for _, seen := range found {
		slices.SortFunc(seen, func(a, b sighting) int { return comparePlaces(a.place, b.place) })
	}
	return found
}
