package generated

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// placeOf returns the place in a home. A home says where a generated result ends up, as "PLACE TAG".
// The place names a field; see [places]. The tag tells apart several results in that field: it is a
// digest of the text before the result on its line, or else a counter.
func placeOf(home string) string {
	return home[:max(strings.LastIndexByte(home, ' '), 0)]
}

// homes finds where the result of each slot goes among the objects.
func (r Renderer) homes(last *pass, state *State) map[string]string {
	homes := map[string]string{}
	var unseen []string
	hasFresh := false
	for _, slot := range slices.Sorted(maps.Keys(last.used)) {
		value := state.Values[slot]
		text := value.text()
		if place := last.fields.find(text); place != "" {
			before, _, _ := strings.Cut(last.fields[place].Text, text)
			homes[slot] = place + " " + digest(before[strings.LastIndexByte(before, '\n')+1:])
		} else if value.isToken() && !last.output.UnusedFiles[last.used[slot]] {
			unseen = append(unseen, slot)
			hasFresh = hasFresh || value.isFresh
		}
	}

	// A result that a template changes, as with `lower`, is found by drawing another and seeing which
	// field follows. That costs renders, so it is done only when results may have moved.
	if len(unseen) == 0 || !(r.IsChanged || hasFresh) || r.placeThatFollows(last, state, unseen...) == "" {
		return homes
	}
	counts := map[string]int{}
	for _, slot := range unseen {
		if place := r.placeThatFollows(last, state, slot); place != "" {
			homes[slot] = place + " " + strconv.Itoa(counts[place])
			counts[place]++
		}
	}
	return homes
}

// placeThatFollows returns the first place that changes when these slots get new results, or "".
func (r Renderer) placeThatFollows(last *pass, state *State, slots ...string) string {
	trial := &State{Values: maps.Clone(state.Values)}
	for _, slot := range slots {
		delete(trial.Values, slot)
	}
	other, err := r.pass(trial, r.Now)
	if err != nil {
		return ""
	}
	return last.fields.first(func(place, text string) bool {
		field, exists := other.fields[place]
		return exists && field.Text != text
	})
}

// find returns the first place that holds the text, or "".
func (p places) find(text string) string {
	return p.first(func(_, field string) bool {
		return text != "" && strings.Contains(field, text)
	})
}

// first returns the first place that matches, with Secrets before all else, or "".
func (p places) first(matches func(place, text string) bool) string {
	var inSecrets, inOthers []string
	for place, field := range p {
		switch {
		case !matches(place, field.Text):
		case strings.HasPrefix(place, "Secret "):
			inSecrets = append(inSecrets, place)
		default:
			inOthers = append(inOthers, place)
		}
	}
	for _, found := range [][]string{inSecrets, inOthers} {
		if len(found) > 0 {
			return slices.Min(found)
		}
	}
	return ""
}

// sendHome gives each slot the value that was last seen where the slot's result now goes. It reports
// whether any has moved.
func (s *State) sendHome(homes map[string]string) bool {
	hasMoved := false
	slots := slices.Sorted(maps.Keys(s.Values))
	isTaken := map[string]bool{}
	for _, home := range homes {
		isTaken[home] = true
	}
	for _, slot := range slots {
		home, value := homes[slot], s.Values[slot]
		if home == "" || home == value.Home {
			continue
		}
		find := func(isItsHome func(stored string) bool) int {
			return slices.IndexFunc(slots, func(otherSlot string) bool {
				other := s.Values[otherSlot]
				return other.Function == value.Function && other.Arguments == value.Arguments && isItsHome(other.Home)
			})
		}
		index := find(func(stored string) bool { return stored == home })
		if index < 0 {
			// Within a place, a result's tag may change with the text around it.
			index = find(func(stored string) bool { return placeOf(stored) == placeOf(home) && !isTaken[stored] })
		}
		if index >= 0 {
			otherSlot := slots[index]
			isTaken[s.Values[otherSlot].Home] = true
			s.Values[slot], s.Values[otherSlot] = s.Values[otherSlot], value
			hasMoved = hasMoved || otherSlot != slot
		}
	}
	return hasMoved
}

// parkDisplaced takes a value out of its slot if it would go to a new place while other values of the
// same call stay where they are. That happens when one item of a loop is replaced: a new user must not
// get the password of the one who has left. If all the values go to new places, their object or field
// has only been renamed, and they keep their slots. It reports whether it has parked any.
func (s *State) parkDisplaced(homes map[string]string, fields places) bool {
	callOf := func(slot string) string {
		return slot[:strings.LastIndexByte(slot, ' ')]
	}
	hasStayed := map[string]bool{}
	for slot, home := range homes {
		if home == s.Values[slot].Home {
			hasStayed[callOf(slot)] = true
		}
	}

	hasParked := false
	for slot, home := range homes {
		value := s.Values[slot]
		oldPlace := placeOf(value.Home)
		isStillThere := value.text() != "" && strings.Contains(fields[oldPlace].Text, value.text())
		if value.Home != "" && oldPlace != placeOf(home) && !isStillThere && hasStayed[callOf(slot)] {
			// No call has this slot, but sendHome finds the value there if its home comes back.
			s.Values["parked "+digest(string(value.Result))] = value
			delete(s.Values, slot)
			hasParked = true
		}
	}
	return hasParked
}
