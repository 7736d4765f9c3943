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
	// IsChanged is set if the chart or the values are not those that the state was last used with.
	IsChanged bool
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
	homes := r.homes(last, state)
	hasMoved := state.sendHome(homes)
	if state.parkDisplaced(homes, last.fields) || hasMoved {
		if last, err = r.pass(state, r.Now); err != nil {
			return nil, err
		}
		homes = r.homes(last, state)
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
