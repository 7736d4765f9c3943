package release

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

const resourcePolicyAnnotation = "helm.sh/resource-policy"

func meansKeep(resourcePolicy string) bool {
	return strings.EqualFold(strings.TrimSpace(resourcePolicy), "keep")
}

// An answer is the response that is being built for a release.
//
// The host's `after` waits for readiness, and Helm waits only for hooks. So an object waits for the prerequisites
// before it, and for other earlier kinds only to exist. All objects also wait for the gate.
type answer struct {
	*release
	response *oarlock.Response
	added    map[object.Key]*oarlock.Child
	// gate is the Secret of generated values, if the release has one. No value is used before it is stored, and
	// [answer.holdObjects] holds all new content back by calling it unready.
	gate *oarlock.Child
	// isStateStored is set if the gate needs no write.
	isStateStored bool
	// objects are the children that are no hooks, in order.
	objects []*oarlock.Child
	// standIns are the objects that are written in place of hooks; see [answer.standsInFor].
	standIns []*oarlock.Child
	// running is the event whose hooks are being run, and so must stay.
	running event
}

func (r *release) newAnswer(response *oarlock.Response) *answer {
	response.Status = &r.status
	return &answer{release: r, response: response, added: map[object.Key]*oarlock.Child{}, isStateStored: true}
}

func (a *answer) add(manifest object.Object) *oarlock.Child {
	added := a.response.Add(manifest)
	a.added[manifest.Key(a.namespace)] = added
	return added
}

func (a *answer) keep(existing *child) *oarlock.Child {
	kept := a.response.Keep(existing.Observed)
	a.added[existing.key] = kept
	return kept
}

func (a *answer) delete(existing *child) {
	if !slices.Contains(a.response.Deletes, existing.Ref) {
		a.response.Deletes = append(a.response.Deletes, existing.Ref)
	}
}

// addState must come first. A state with no values gets no Secret, unless the release needs the gate.
func (a *answer) addState(state *generated.State, needsGate bool) error {
	stored := a.observed[a.stateKey()]
	if state.IsRedacted {
		a.gate = a.keep(stored)
		return nil
	}
	state.Salt = a.salt
	a.status.GeneratedValues = ""
	if !state.IsEmpty() {
		a.status.GeneratedValues = a.stateKey().Name
	} else if !needsGate {
		return nil
	}
	if renewal, exists := state.NextRenewal(); exists {
		a.requeueWithin(renewal.Sub(a.request.Now()))
	}

	secret, err := state.Secret(a.stateKey().Name)
	if err != nil {
		return err
	}
	a.gate = a.add(secret)
	wanted, err := json.Marshal(secret["data"])
	a.isStateStored = stored != nil && slices.Equal(wanted, fieldOf[json.RawMessage](stored, "/data"))
	return err
}

// holdObjects keeps every object, and all else that is behind the gate, from being created or changed.
func (a *answer) holdObjects() {
	a.gate.Ready = new(false)
}

func (a *answer) behindGate(added *oarlock.Child) *oarlock.Child {
	if a.gate != nil {
		added.After = append(added.After, a.gate)
	}
	return added
}

// addObjects adds the objects that are no hooks. Helm applies the later of two objects with one name.
func (a *answer) addObjects(manifests []object.Object) {
	latest := a.byKey(manifests)
	for _, manifest := range manifests {
		if key := manifest.Key(a.namespace); a.added[key] == nil {
			a.addObject(latest[key], key)
		}
	}
}

func (a *answer) addObject(manifest object.Object, key object.Key) {
	existing := a.observed[key]
	added := a.behindGate(a.add(manifest))
	added.Retain = meansKeep(manifest.Annotation(resourcePolicyAnnotation)) || (existing != nil && existing.isKept())
	added.Once = isJob(key)
	added.Recreate = isPod(key)

	for _, earlier := range a.objects {
		other := earlier.Object.(object.Object)
		if other.Kind() != manifest.Kind() && (isPrerequisite(other) || (existing == nil && a.observedAs(other) == nil)) {
			added.After = append(added.After, earlier)
		}
	}
	a.objects = append(a.objects, added)
}

// addHook adds one run of a hook. It is retained, since Helm deletes a hook only by the hook's own policy.
func (a *answer) addHook(h hook) *oarlock.Child {
	added := a.add(h.marked())
	added.Retain = true
	added.Once = isJobOrPod(h.key)
	return added
}

// addUnstartedHook keeps the host from taking an earlier success of the same manifest for this run's.
func (a *answer) addUnstartedHook(h hook) *oarlock.Child {
	added := a.addHook(h)
	added.Ready = new(false)
	return added
}

// areObjectsThere reports whether every object exists. A Job may have come and gone.
func (a *answer) areObjectsThere() bool {
	return !slices.ContainsFunc(a.objects, func(added *oarlock.Child) bool {
		return !added.Once && a.observedAs(added.Object.(object.Object)) == nil
	})
}

// waitFor reports what the release is waiting for, unless something else has been reported.
func (a *answer) waitFor(what string) {
	a.report(oarlock.Condition{Type: "Reconciling", Reason: "RunningHooks", Message: "waiting for " + what})
}

func (a *answer) stall(reason, message string) {
	a.report(oarlock.Condition{Type: "Stalled", Reason: reason, Message: message})
}

func (a *answer) report(condition oarlock.Condition) {
	if len(a.response.Conditions) == 0 {
		a.response.Conditions = append(a.response.Conditions, condition)
	}
}

func (a *answer) requeueWithin(pause time.Duration) {
	pause = max(pause, time.Second)
	if a.response.RequeueAfter == 0 || pause < a.response.RequeueAfter {
		a.response.RequeueAfter = pause
	}
}
