package generated

import (
	"maps"
	"slices"
	"strings"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// A Renderer renders one release with stored results in place of new ones.
type Renderer struct {
	Chart   *render.Chart
	Options render.Options
	Now     time.Time
}

// A pass is one render.
type pass struct {
	output *render.Output
	// used has the template file of each slot that was asked for.
	used   map[string]string
	fields places
}

// places has the fields of several objects. A field's place is its object's kind, namespace and name,
// and its path.
type places map[string]object.Field

func placesOf(objects []object.Object, releaseNamespace string) places {
	all := places{}
	for _, each := range objects {
		key := each.Key(releaseNamespace)
		prefix := key.Kind + " " + key.Namespace + "/" + key.Name + " "
		for path, field := range each.Fields() {
			all[prefix+path] = field
		}
	}
	return all
}

// Render renders with the state, and brings the state up to date.
func (r Renderer) Render(state *State) (*render.Output, error) {
	last, err := r.pass(state, r.Now)
	if err != nil {
		return nil, err
	}
	homes := last.homes(state)
	if state.sendHome(homes) {
		if last, err = r.pass(state, r.Now); err != nil {
			return nil, err
		}
		homes = last.homes(state)
	}

	for slot, home := range homes {
		state.Values[slot].Home = home
	}
	state.forgetNeedless(last)
	state.applyPins(last.fields)
	return last.output, nil
}

func (r Renderer) pass(state *State, now time.Time) (*pass, error) {
	recorder := newRecorder(state, now)
	options := r.Options
	options.Functions = recorder.functions()
	maps.Copy(options.Functions, r.Options.Functions)
	options.OnEnter = recorder.enter
	options.OnLeave = recorder.leave

	output, err := r.Chart.Render(options)
	if err != nil {
		return nil, err
	}
	result := &pass{output: output, used: recorder.used}
	if !state.IsEmpty() {
		result.fields = placesOf(output.All(), options.Release.Namespace)
	}
	return result, nil
}

// homes finds the result of each slot among the objects, in a Secret if possible. A home is a place
// and the text that comes before the result on its line.
func (p *pass) homes(state *State) map[string]string {
	homes := map[string]string{}
	for slot := range p.used {
		text := state.Values[slot].text()
		if place := p.fields.find(text); place != "" {
			before, _, _ := strings.Cut(p.fields[place].Text, text)
			homes[slot] = place + " " + digest(before[strings.LastIndexByte(before, '\n')+1:])
		}
	}
	return homes
}

// find returns the first place that holds the text, with Secrets before all else, or "".
func (p places) find(text string) string {
	if text == "" {
		return ""
	}
	var inSecrets, inOthers []string
	for place, field := range p {
		switch {
		case !strings.Contains(field.Text, text):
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
	for _, slot := range slots {
		home, value := homes[slot], s.Values[slot]
		if home == "" || home == value.Home {
			continue
		}
		for _, otherSlot := range slots {
			other := s.Values[otherSlot]
			if other.Home == home && other.Function == value.Function && other.Arguments == value.Arguments {
				s.Values[slot], s.Values[otherSlot] = other, value
				hasMoved = true
				break
			}
		}
	}
	return hasMoved
}

// forgetNeedless drops new values that reach no object, and derived ones that have been replaced. Any
// other stays even while it is unused, so a password comes back with the feature that needs it.
func (s *State) forgetNeedless(last *pass) {
	var renewed []string
	for slot, value := range s.Values {
		if _, isUsed := last.used[slot]; isUsed && value.isFresh && slices.Contains(derived, value.Function) {
			renewed = append(renewed, last.used[slot]+" "+value.Function+" ")
		}
	}

	for slot, value := range s.Values {
		file, isUsed := last.used[slot]
		reachesNothing := !isUsed || (last.output.UnusedFiles[file] && value.Home == "")
		isReplaced := !isUsed && slices.ContainsFunc(renewed, func(prefix string) bool {
			return strings.HasPrefix(slot, prefix)
		})
		if (value.isFresh && reachesNothing) || isReplaced {
			delete(s.Values, slot)
		}
	}
}
