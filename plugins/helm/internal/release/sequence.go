package release

import (
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/sdk"
)

// A sequence adds children in Helm's order.
//
// The host's `after` waits for readiness, and Helm waits only for hooks. So an object waits for the
// hooks and the prerequisites before it, and for other earlier kinds only to exist.
type sequence struct {
	*release
	response *oarlock.Response
	children map[object.Key]*oarlock.Child
	// gates are the children for which every later one waits.
	gates []*oarlock.Child
	// objects are the children that are no hooks, in order.
	objects []*oarlock.Child
}

// prerequisites are kinds that others need, and that are ready within moments of being written.
var prerequisites = strings.Fields(`PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange ServiceAccount
	Secret ConfigMap StorageClass CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service`)

func isPrerequisite(manifest object.Object) bool {
	isBuiltIn := object.IsBuiltIn(object.Group(manifest.APIVersion()), manifest.Kind())
	return isBuiltIn && slices.Contains(prerequisites, manifest.Kind()) && manifest.Text("spec", "type") != "LoadBalancer"
}

func isKept(manifest object.Object) bool {
	return strings.EqualFold(strings.TrimSpace(manifest.Annotation("helm.sh/resource-policy")), "keep")
}

func (r *release) newSequence(response *oarlock.Response) *sequence {
	return &sequence{release: r, response: response, children: map[object.Key]*oarlock.Child{}}
}

func (s *sequence) has(manifest object.Object) bool {
	return s.children[manifest.Key(s.namespace)] != nil
}

func (s *sequence) add(manifest object.Object) *oarlock.Child {
	child := s.response.Add(manifest)
	s.children[manifest.Key(s.namespace)] = child
	child.Retain = isKept(manifest)
	child.After = slices.Clone(s.gates)
	return child
}

// addState must come first, so that no generated value is used before it is stored.
func (s *sequence) addState(state *generated.State) error {
	if state.IsRedacted {
		key := object.Key{Kind: "Secret", Namespace: s.namespace, Name: s.stateName()}
		s.children[key] = s.response.Keep(s.observed[key])
		s.gates = append(s.gates, s.children[key])
		return nil
	}
	s.status.GeneratedValues = ""
	if state.IsEmpty() {
		return nil
	}
	secret, err := state.Secret(s.stateName())
	s.status.GeneratedValues = s.stateName()
	s.gates = append(s.gates, s.add(secret))
	return err
}

// addObject adds an object that is no hook, unless the sequence has it already.
func (s *sequence) addObject(manifest object.Object) *oarlock.Child {
	if s.has(manifest) {
		return s.children[manifest.Key(s.namespace)]
	}
	child := s.add(manifest)
	child.Once = manifest.Is("batch", "Job")
	child.Recreate = manifest.Is("", "Pod")

	isMissing := s.observedAs(manifest) == nil
	for _, earlier := range s.objects {
		other := earlier.Object.(object.Object)
		if other.Kind() != manifest.Kind() && (isPrerequisite(other) || (isMissing && s.observedAs(other) == nil)) {
			child.After = append(child.After, earlier)
		}
	}
	s.objects = append(s.objects, child)
	return child
}

// addHook adds a hook, for which all later children wait. See [markRun] for run.
func (s *sequence) addHook(manifest object.Object, run string) {
	if s.has(manifest) {
		return
	}
	child := s.add(manifest)
	if isJobOrPod(manifest) {
		markRun(manifest, run)
		child.Once = true
	} else {
		child.Ready = new(true)
	}
	// The host takes a running Pod for ready, and Helm waits for it to end.
	if observed := s.observedAs(manifest); manifest.Is("", "Pod") && observed != nil && !observed.Failed() {
		child.Ready = new(hasSucceeded(observed))
	}
	s.gates = append(s.gates, child)
}

// awaitWrites has later children wait until every object so far is up to date, though not ready.
func (s *sequence) awaitWrites() {
	for _, child := range s.objects {
		// The host would record a Job that is called ready as having succeeded.
		if child.Once {
			continue
		}
		child.Ready = new(true)
		s.gates = append(s.gates, child)
	}
}
