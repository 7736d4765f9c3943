package generated

import (
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/object"
)

func lines(text string) []string {
	return strings.Split(text, "\n")
}

func hasPEM(text string) bool {
	const plain, inBase64 = "-----BEGIN", "LS0tLS1CRUdJ"
	return strings.Contains(text, plain) || strings.Contains(text, inBase64)
}

// pinsFor returns the pins that give a field the generated parts of its previous text. one and another
// are the field under different results. If they can be compared line by line, only the lines in which
// they differ are pinned, and the rest of the field still follows the values.
func pinsFor(rendered, previous, one, another string) []Pin {
	now, before, first, second := lines(rendered), lines(previous), lines(one), lines(another)
	if hasPEM(previous) || len(before) != len(now) || len(first) != len(now) || len(second) != len(now) {
		return []Pin{wholePin(rendered, previous)}
	}
	var pins []Pin
	for index := range now {
		if first[index] != second[index] && now[index] != before[index] {
			pins = append(pins, wholePin(now[index], before[index]))
		}
	}
	return pins
}

func wholePin(rendered, previous string) Pin {
	return Pin{Rendered: digest(rendered), Lines: len(lines(rendered)), Text: []byte(previous)}
}

// applied returns the text with the pin's lines in it, and whether the pin still holds.
func (p Pin) applied(text string) (string, bool) {
	all := lines(text)
	for start := 0; p.Lines > 0 && start+p.Lines <= len(all); start++ {
		if digest(strings.Join(all[start:start+p.Lines], "\n")) == p.Rendered {
			return strings.Join(slices.Replace(all, start, start+p.Lines, string(p.Text)), "\n"), true
		}
	}
	return text, false
}

func (p Pin) holdsIn(field object.Field) bool {
	_, holds := p.applied(field.Text)
	return holds && field.Set != nil
}

// applyPins ends each pin whose lines the chart now renders differently, and applies the others. A pin
// at a place that is spared does not end, since it holds again if an earlier revision is rendered.
func (s *State) applyPins(fields places, isSpared func(place string) bool) {
	losesCertificate := false
	for place, pins := range s.Pins {
		field, exists := fields[place]
		for _, pin := range pins {
			losesCertificate = losesCertificate || (exists && hasPEM(string(pin.Text)) && !pin.holdsIn(field))
		}
	}

	for place, pins := range s.Pins {
		field, exists := fields[place]
		pins = slices.DeleteFunc(pins, func(pin Pin) bool {
			// A new certificate does not fit an old key or authority, so those end with it.
			return (exists && !pin.holdsIn(field) && !isSpared(place)) || (losesCertificate && hasPEM(string(pin.Text)))
		})
		s.Pins[place] = pins
		if len(pins) == 0 {
			delete(s.Pins, place)
		} else if exists && field.Set != nil {
			setPinned(field, pins)
		}
	}
}

func setPinned(field object.Field, pins []Pin) {
	text := field.Text
	for _, pin := range pins {
		text, _ = pin.applied(text)
	}
	field.Set(text)
}
