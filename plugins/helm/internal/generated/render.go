package generated

import (
	"bytes"
	"cmp"
	"encoding/json"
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

// A rendering is the work of one Render, which may take several passes.
type rendering struct {
	Renderer
	state *State
	// marked and namer are nil until a pass needs to know the items of loops.
	marked *markedChart
	namer  *namer
}

// A pass is one run of the chart's templates.
type pass struct {
	output    *render.Output
	namespace string
	// fields is nil if the chart has made no call and nothing is stored.
	fields places
	// calls are in the order in which they were made.
	calls  []*call
	bySlot map[string]*call
	// files are the templates that have been rendered.
	files map[string]bool
	// secrets are those that the chart has found by name with `lookup`.
	secrets map[object.Key]object.Object
	// isMarked is set if the calls have their items.
	isMarked bool
	// isRevised is set if a call has got its revision's result in place of the stored one.
	isRevised bool
	// transient has the answers of [pass.isTransient] so far.
	transient map[string]bool
}

// Render renders with the state, and brings the state up to date.
func (r Renderer) Render(state *State) (*render.Output, error) {
	work := &rendering{Renderer: r, state: state}
	last, err := work.render()
	if err != nil {
		return nil, err
	}
	return last.output, work.renew(last)
}

// render does all but renew certificates. While nothing changes, it takes one pass.
func (r *rendering) render() (*pass, error) {
	isStale := r.IsChanged || (r.state.Revision != 0 && r.state.Revision != r.Options.Release.Revision)
	isMarked := isStale && len(r.state.Values) > 0
	for _, value := range r.state.Values {
		isMarked = isMarked || len(value.Items) > 0
	}
	last, err := r.passWith(isMarked, !isStale)
	if err != nil {
		return nil, err
	}
	last.findVerbatim()

	base := last
	if r.needsExamining(last, isStale) {
		if last.isRevised || !last.isMarked {
			if base, err = r.passWith(true, false); err != nil {
				return nil, err
			}
		}
		if base, err = r.examine(base); err != nil {
			return nil, err
		}
		last = r.revise(base)
	}
	r.state.forgetNeedless(last)
	return last, r.applyPins(base, last)
}

// needsExamining reports whether a value may be in the wrong slot, or may wrongly be per revision.
func (r *rendering) needsExamining(last *pass, isStale bool) bool {
	return slices.ContainsFunc(last.calls, func(call *call) bool {
		value := r.state.Values[call.slot]
		switch {
		case value == nil || (value.isFresh && last.isIdle(call)):
			return false
		case isStale || !value.IsExamined || keyOf(call.items) != keyOf(value.Items):
			return true
		case value.IsPerRevision:
			return slices.ContainsFunc(call.places, func(place string) bool { return !last.isTransient(place) })
		}
		// A home has the name that its Job has under the stored results.
		return call.isVerbatim && call.home != value.Home && !(last.isRevised && isInJobOrPod(call.home))
	})
}

// examine gives each call its own value, and notes in the value where it goes. It takes and returns a
// pass with the stored results.
func (r *rendering) examine(base *pass) (*pass, error) {
	isAssigned := map[*Value]bool{}
	isSettled := func(call *call, value *Value) bool {
		return isAssigned[value] || (!value.IsExamined && !r.IsChanged && !call.isVerbatim)
	}
	// A value that moves may be an argument of another call, whose slot is only known in the next pass.
	const mostMoves = 3
	r.locate(base)
	for moves := 0; moves < mostMoves && r.state.assign(base, r.marked.sources, isSettled); moves++ {
		for _, call := range base.calls {
			isAssigned[r.state.Values[call.slot]] = true
		}
		var err error
		if base, err = r.passWith(true, false); err != nil {
			return nil, err
		}
		r.locate(base)
	}

	revision := r.Options.Release.Revision
	for slot, value := range r.state.Values {
		if !value.IsExamined {
			value.IsExamined, value.Revision = true, revision
		}
		if call := base.bySlot[slot]; call != nil {
			value.note(call)
		}
		if value.IsPerRevision || r.state.Revision != 0 {
			r.state.Revision = revision
		}
	}
	return base, nil
}

func (v *Value) note(call *call) {
	// A password that only a checksum uses for now must still be found by the field that it has had.
	if call.home != "" && (!call.isPerRevision || v.Home == "" || mayBeTransient(placeOf(v.Home))) {
		v.Home = call.home
	}
	v.Items, v.IsShared, v.IsPerRevision = call.items, call.isShared, call.isPerRevision
}

// revise returns the pass for this revision, given one with the stored results.
func (r *rendering) revise(base *pass) *pass {
	isRevised := slices.ContainsFunc(base.calls, func(call *call) bool {
		return call.isPerRevision && r.state.Values[call.slot].Revision != r.Options.Release.Revision
	})
	if !isRevised {
		return base
	}
	// The trials have tried other results than these, which a template may treat differently.
	last, err := r.passWith(false, true)
	if err == nil && !slices.ContainsFunc(base.spotsThatDiffer(last), base.isLasting) {
		last.findVerbatim()
		return last
	}
	for _, value := range r.state.Values {
		value.IsPerRevision = false
	}
	return base
}

// applyPins applies the pins to the last pass. They are made for the stored results, so they know a Job
// by the name that it has under those.
func (r *rendering) applyPins(base, last *pass) (err error) {
	fields := last.fields
	if last.isRevised && slices.ContainsFunc(slices.Collect(maps.Keys(r.state.Pins)), isInJobOrPod) {
		if base.isRevised {
			if base, err = r.passWith(false, false); err != nil {
				return err
			}
		}
		fields = placesLike(base.output.All(), last.output.All(), last.namespace)
	}
	r.state.applyPins(fields, func(place string) bool { return last.isRevised && mayBeTransient(place) })
	return nil
}

// passWith renders with the stored results, or with those of this revision.
func (r *rendering) passWith(isMarked, isForRevision bool) (*pass, error) {
	isRevised := false
	run := func(namer *namer) (*pass, error) {
		return r.pass(&recorder{state: r.state, now: r.Now, namer: namer, choose: func(call *call, value *Value) json.RawMessage {
			if !isForRevision {
				return value.Result
			}
			result := value.resultFor(call, r.Options.Release.Revision, r.Now)
			isRevised = isRevised || !bytes.Equal(result, value.Result)
			return result
		}})
	}

	var result *pass
	var err error
	if isMarked {
		if r.marked == nil {
			if r.marked, err = markChart(r.Chart); err != nil {
				return nil, err
			}
			r.namer = newNamer(r.marked, r.Options.Release.Name, r.Options.Values)
		}
		result, _ = run(r.namer)
	}
	// An error is reported as the chart itself gives it, without the marks.
	if result == nil {
		if result, err = run(nil); err != nil {
			return nil, err
		}
		for _, call := range result.calls {
			call.items = r.state.Values[call.slot].Items
		}
	}
	result.isRevised = isRevised
	return result, nil
}

func (r *rendering) pass(recorder *recorder) (*pass, error) {
	result := &pass{
		namespace: r.Options.Release.Namespace,
		bySlot:    map[string]*call{},
		files:     map[string]bool{},
		secrets:   map[object.Key]object.Object{},
		transient: map[string]bool{},
		isMarked:  recorder.namer != nil,
	}
	recorder.pass = result
	recorder.enter("")
	options := r.Options
	options.Functions = recorder.functions()
	maps.Copy(options.Functions, r.Options.Functions)
	options.OnEnter = recorder.enter
	options.OnLeave = recorder.leave
	if lookup, exists := options.Functions["lookup"].(func(_, _, _, _ string) (map[string]any, error)); exists {
		options.Functions["lookup"] = func(apiVersion, kind, namespace, name string) (map[string]any, error) {
			found, err := lookup(apiVersion, kind, namespace, name)
			if kind == "Secret" && name != "" && len(found) > 0 {
				result.secrets[object.Key{Kind: kind, Namespace: cmp.Or(namespace, result.namespace), Name: name}] = found
			}
			return found, err
		}
	}

	chart := r.Chart
	if result.isMarked {
		chart = r.marked.Chart
	}
	var err error
	if result.output, err = chart.Render(options); err != nil {
		return nil, err
	}
	if !recorder.state.IsEmpty() {
		result.fields = placesOf(result.output.All(), result.namespace)
	}
	return result, nil
}

// forgetNeedless drops new values that reach no object, and derived ones that have been replaced. Any
// other stays even while it is unused, so a password comes back with the feature that needs it.
func (s *State) forgetNeedless(last *pass) {
	isRenewed := map[string]bool{}
	for _, call := range last.calls {
		if s.Values[call.slot].isFresh && slices.Contains(derived, call.function) {
			isRenewed[call.file+" "+call.function] = true
		}
	}

	for slot, value := range s.Values {
		call := last.bySlot[slot]
		file, _, _ := strings.Cut(slot, " "+value.Function+" ")
		reachesNothing := call == nil || last.isIdle(call)
		if (value.isFresh && reachesNothing) || (call == nil && isRenewed[file+" "+value.Function]) {
			delete(s.Values, slot)
		}
		value.isFresh = false
	}
}
