package generated

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// Recover makes a state under which the chart gives the generated fields of existing objects. It is
// for a release that Helm has made, and for one whose state is lost.
func (r Renderer) Recover(existing []object.Object) (*State, *render.Output, error) {
	previous := placesOf(existing, r.Options.Release.Namespace)
	state := NewState()
	first, err := r.pass(state, r.Now)
	if err != nil {
		return nil, nil, err
	}

	// Render again with other results, since a field that then differs is a generated one. The later
	// time differs from now in every part, so that any date format shows a difference.
	other := first
	if !state.IsEmpty() {
		later := r.Now.AddDate(1, 1, 1).Add(time.Hour + time.Minute + time.Second)
		if other, err = r.pass(NewState(), later); err != nil {
			return nil, nil, err
		}
	}

	state.learn(first.fields, previous)
	output, err := r.Render(state)
	if err != nil {
		return nil, nil, err
	}
	fields := placesOf(output.All(), r.Options.Release.Namespace)
	state.pin(fields, previous, func(place, rendered, old string) []Pin {
		one, another := first.fields[place].Text, other.fields[place].Text
		if one == another || isChecksum(place, rendered) {
			return nil
		}
		return pinsFor(rendered, old, one, another)
	})

	// Helm draws new results for a checksum, so even one of recovered values differs from Helm's. A
	// checksum that changes while the configuration does not would restart Pods for nothing.
	if fields = placesOf(output.All(), r.Options.Release.Namespace); hasSameConfiguration(fields, previous) {
		state.pin(fields, previous, func(place, rendered, old string) []Pin {
			if !isChecksum(place, rendered) {
				return nil
			}
			return []Pin{wholePin(rendered, old)}
		})
	}
	return state, output, nil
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
		if text := value.text(); value.isToken() && text != "" {
			tokens[text] = value
		}
	}

	for token, value := range tokens {
		place := fields.find(token)
		if place == "" {
			continue
		}
		// The line that holds the token, with every token in it replaced by a wildcard of its length.
		before, after, _ := strings.Cut(fields[place].Text, token)
		after, _, _ = strings.Cut(after, "\n")
		before = before[strings.LastIndexByte(before, '\n')+1:]
		wildcards := func(text string) string {
			pattern := regexp.QuoteMeta(text)
			for _, other := range slices.Sorted(maps.Keys(tokens)) {
				pattern = strings.ReplaceAll(pattern, regexp.QuoteMeta(other), ".{"+strconv.Itoa(len(other))+"}")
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
