// Package release answers the host for one parent, which is one release of the chart.
//
// A release with no hooks is simply its rendered objects. One with hooks goes through the stages of an
// [Operation], as Helm does. Each stage is stored in the status before anything is done for it, so a host
// can stop at any moment.
package release

import (
	"errors"
	"maps"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/plugins/helm/internal/values"
	"oarlock.dev/sdk"
)

// Parent has the fields of a parent that the plugin reads.
type Parent struct {
	Kind     string `json:"kind"`
	Metadata struct {
		UID         string            `json:"uid"`
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec   map[string]any `json:"spec"`
	Status Status         `json:"status"`
}

// A release is the working state of one call.
type release struct {
	request   *oarlock.LazyRequest[Parent]
	parent    *Parent
	name      string
	namespace string
	// status starts as the parent's, and becomes the one to report.
	status   Status
	children []*child
	observed map[object.Key]*child

	// These are set by [release.readInputs].
	chart    *render.Chart
	settings *render.Settings
	inputs   *values.Resolved
	cluster  *oarlock.ClusterInfo
	// salt is empty unless values have come from a Secret; see [release.chooseSalt].
	salt string

	// lookedUp are the objects that the chart has found by name with `lookup`.
	lookedUp map[object.Key]bool
	// hidden are the objects that `lookup` does not find although they exist.
	hidden map[object.Key]bool
	// lookupFailure is why a `lookup` has failed. The engine passes on only its text.
	lookupFailure *oarlock.Failure
}

func open(request *oarlock.LazyRequest[Parent]) (*release, error) {
	parent, err := request.Parent()
	if err != nil {
		return nil, err
	}
	r := &release{
		request:   request,
		parent:    parent,
		name:      parent.Metadata.Name,
		namespace: parent.Metadata.Namespace,
		status:    parent.Status,
		observed:  map[object.Key]*child{},
		lookedUp:  map[object.Key]bool{},
	}
	for _, observed := range request.Children() {
		each := &child{Observed: observed, key: object.KeyOf(observed.Ref, r.namespace), request: request}
		r.children = append(r.children, each)
		r.observed[each.key] = each
	}
	return r, nil
}

// readInputs reads all that a render needs.
func (r *release) readInputs() (err error) {
	if err := chartutil.ValidateReleaseName(r.name); err != nil {
		return oarlock.Stalled("InvalidSpec", "%s cannot name a release: %v", r.name, err)
	}
	var config map[string]any
	if err := r.request.Config(&config); err != nil {
		return err
	}
	if r.chart, err = render.Open(r.request.Context); err != nil {
		return err
	}
	if r.settings, err = render.ReadSettings(r.request.Context); err != nil {
		return err
	}
	if r.inputs, err = values.Resolve(r.request.Context, config, r.parent.Spec, r.settings); err != nil {
		return err
	}
	if err := r.chooseSalt(); err != nil {
		return err
	}
	r.cluster, err = r.request.Cluster()
	return err
}

func (r *release) renderer() generated.Renderer {
	return generated.Renderer{
		Chart:     r.chart,
		Now:       r.request.Now(),
		IsChanged: r.status.Digest != r.parent.Status.Digest,
		Options: render.Options{
			Release: common.ReleaseOptions{
				Name:      r.name,
				Namespace: r.namespace,
				Revision:  r.status.Revision,
				IsInstall: r.status.Revision == 1,
				IsUpgrade: r.status.Revision > 1,
			},
			Values:    r.inputs.Values,
			Patches:   r.inputs.Patches,
			Cluster:   r.cluster,
			Functions: template.FuncMap{"lookup": r.lookup},
		},
	}
}

// ownSecret returns the key of one of the two Secrets that the plugin keeps for a release.
func (r *release) ownSecret(prefix string) object.Key {
	return object.Key{Kind: "Secret", Namespace: r.namespace, Name: prefix + "." + strings.ToLower(r.parent.Kind) + "." + r.name}
}

// stateKey is that of the Secret with the generated values.
func (r *release) stateKey() object.Key {
	return r.ownSecret("generated")
}

// storedState returns nil if the release has no Secret of generated values.
func (r *release) storedState() (*generated.State, error) {
	secret := r.observed[r.stateKey()]
	if secret == nil {
		return nil, nil
	}
	return generated.FromSecret(secret.live())
}

// render renders with the stored values. If those may have been lost, it recovers them from the children.
func (r *release) render(renderer generated.Renderer) (*generated.State, *render.Output, error) {
	state, err := r.storedState()
	if err != nil {
		return nil, nil, err
	}
	if state != nil && state.IsRedacted {
		maps.Copy(renderer.Options.Functions, generated.StandIns(renderer.Now))
	}
	// A parent with children and no status has been restored or made again.
	before := r.parent.Status
	if state == nil && len(r.children) > 0 && (before.GeneratedValues != "" || before.Revision == 0) {
		state, output, err := renderer.Recover(r.liveChildren())
		return state, output, r.renderFailure(err)
	}

	if state == nil {
		state = generated.NewState()
	}
	output, err := renderer.Render(state)
	return state, output, r.renderFailure(err)
}

func (r *release) liveChildren() []object.Object {
	var all []object.Object
	for _, each := range r.children {
		all = append(all, each.live())
	}
	return all
}

func (r *release) renderFailure(err error) error {
	if err == nil {
		return nil
	}
	failure := oarlock.Failure{Reason: "RenderFailed"}
	if r.lookupFailure != nil {
		failure = *r.lookupFailure
	} else if cause, isFailure := errors.AsType[*oarlock.Failure](err); isFailure {
		failure = *cause
	}
	// Helm lays its errors out over several lines, and a condition has one.
	failure.Message = strings.Join(strings.Fields(err.Error()), " ")
	return &failure
}

func (r *release) observedAs(manifest object.Object) *child {
	return r.observed[manifest.Key(r.namespace)]
}

func (r *release) byKey(objects []object.Object) map[object.Key]object.Object {
	all := map[object.Key]object.Object{}
	for _, each := range objects {
		all[each.Key(r.namespace)] = each
	}
	return all
}
