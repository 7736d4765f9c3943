package generated

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// Recover makes a state under which the chart gives the generated fields of existing objects. It is
// for a release that Helm has made, and for one whose state is lost.
func (r Renderer) Recover(existing []object.Object) (*State, *render.Output, error) {
	namespace := r.Options.Release.Namespace
	work := &rendering{Renderer: r, state: NewState()}
	state := work.state
	first, err := work.passWith(false, false)
	if err != nil {
		return nil, nil, err
	}

	// Render again with other results, since a field that then differs is a generated one.
	other := first
	if !state.IsEmpty() {
		again := &rendering{Renderer: r, state: NewState()}
		again.Now = muchLater(r.Now)
		if other, err = again.passWith(false, false); err != nil {
			return nil, nil, err
		}
	}
	// previousFor returns the existing fields under the names that a pass gives their objects.
	previousFor := func(model *pass) places {
		return placesUnderNames(existing, model.output.All(), placesLike(model.output.All(), other.output.All(), namespace), namespace)
	}

	state.learn(first.fields, previousFor(first))
	last, err := work.render()
	if err != nil {
		return nil, nil, err
	}
	objects := last.output.All()
	fields, previous := placesOf(objects, namespace), previousFor(last)
	ones, others := placesLike(objects, first.output.All(), namespace), placesLike(objects, other.output.All(), namespace)
	state.pin(fields, previous, func(place, rendered, old string) []Pin {
		one, another := ones[place].Text, others[place].Text
		switch {
		case one == another && differsInFinalNewlines(rendered, old):
			return []Pin{wholePin(rendered, old)}
		case one == another || isChecksum(place, rendered):
			return nil
		default:
			return pinsFor(rendered, old, one, another)
		}
	})

	// Helm draws new results for a checksum, so even one of recovered values differs from Helm's. A
	// checksum that changes while the configuration does not would restart Pods for nothing.
	if hasSameConfiguration(placesOf(objects, namespace), previous) {
		state.pin(fields, previous, func(place, rendered, old string) []Pin {
			if !isChecksum(place, rendered) {
				return nil
			}
			return []Pin{wholePin(rendered, old)}
		})
	}
	state.keepRestarts(existing, namespace)
	return state, last.output, work.renew(last)
}

// placesUnderNames returns the fields of existing objects. A Job or a Pod whose name is generated gets the
// places of the rendered one, if it alone has such a name. others are the fields under other results.
func placesUnderNames(existing, rendered []object.Object, others places, namespace string) places {
	all := placesOf(existing, namespace)
	isRendered := map[object.Key]bool{}
	for _, each := range rendered {
		isRendered[each.Key(namespace)] = true
	}
	for _, each := range rendered {
		prefix := prefixOf(each, namespace)
		otherName := others[prefix+"metadata.name"].Text
		if !isInJobOrPod(prefix) || otherName == each.Name() {
			continue
		}
		matches := slices.DeleteFunc(slices.Clone(existing), func(old object.Object) bool {
			key := old.Key(namespace)
			isLeft := !isRendered[key]
			key.Name = each.Name()
			return !isLeft || key != each.Key(namespace) || !isNamedLike(old.Name(), each.Name(), otherName)
		})
		if len(matches) == 1 {
			all.add(prefix, matches[0])
		}
	}
	return all
}

// isNamedLike reports whether a name has the words that two generated names have in common.
func isNamedLike(name, one, another string) bool {
	words, ones, others := strings.Split(name, "-"), strings.Split(one, "-"), strings.Split(another, "-")
	if len(words) != len(ones) || len(others) != len(ones) {
		return false
	}
	for index, word := range words {
		if ones[index] == others[index] && word != ones[index] {
			return false
		}
	}
	return true
}

// differsInFinalNewlines is for a block scalar at the end of a template. How many newlines it gets depends on the version
// of Helm, and on whether a post-renderer has run, as one does under Flux. A certificate is left out, since the end of
// its pin would renew the others.
func differsInFinalNewlines(rendered, old string) bool {
	text := strings.TrimRight(rendered, "\n")
	return text != "" && text != rendered && text != old && text == strings.TrimRight(old, "\n") && !hasPEM(old)
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{32,128}$`)

func isChecksum(place, text string) bool {
	return strings.Contains(place, "metadata.annotations.") && hexDigest.MatchString(text)
}

func hasSameConfiguration(fields, previous places) bool {
	for place, field := range fields {
		isConfiguration := strings.HasPrefix(place, "Secret ") || strings.HasPrefix(place, "ConfigMap ")
		old, exists := previous[place]
		if isConfiguration && strings.Contains(place, " data.") && (!exists || old.Text != field.Text) {
			return false
		}
	}
	return true
}

// learn replaces each random string by what the previous objects have in its place.
func (s *State) learn(fields, previous places) {
	tokens := map[string]*Value{}
	for _, value := range s.Values {
		if text := textOf(value.Function, value.Result); isToken(value.Function) && text != "" {
			tokens[text] = value
		}
	}

	found := fields.find(slices.Collect(maps.Keys(tokens)))
	inPlace := map[string][]string{}
	for _, token := range slices.Sorted(maps.Keys(found)) {
		for _, each := range found[token] {
			inPlace[each.place] = append(inPlace[each.place], token)
		}
	}

	for token, seen := range found {
		place, value := seen[0].place, tokens[token]
		// The line that holds the token, with every token in it replaced by a wildcard of its length.
		before, after, _ := strings.Cut(fields[place].Text, token)
		after, _, _ = strings.Cut(after, "\n")
		before = before[strings.LastIndexByte(before, '\n')+1:]
		wildcards := func(text string) string {
			pattern := regexp.QuoteMeta(text)
			for _, other := range inPlace[place] {
				if strings.Contains(text, other) {
					pattern = strings.ReplaceAll(pattern, regexp.QuoteMeta(other), ".{"+strconv.Itoa(len(other))+"}")
				}
			}
			return pattern
		}
		line, err := regexp.Compile("(?m)^" + wildcards(before) + "(" + wildcards(token) + ")" + wildcards(after) + "$")
		if err != nil {
			// A token too long for a pattern is pinned instead.
			continue
		}
		if matches := line.FindAllStringSubmatch(previous[place].Text, 2); len(matches) == 1 {
			value.Result = mustEncode(matches[0][1])
		}
	}
}

// pin stores and applies the pins that choose returns for each field that differs from the previous one.
func (s *State) pin(fields, previous places, choose func(place, rendered, old string) []Pin) {
	for place, field := range fields {
		old, exists := previous[place]
		if !exists || old.Text == field.Text || field.Set == nil {
			continue
		}
		if pins := choose(place, field.Text, old.Text); len(pins) > 0 {
			s.Pins[place] = pins
			setPinned(field, pins)
		}
	}
}
