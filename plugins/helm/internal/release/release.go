// Package release answers the host for one parent, which is one release of the chart.
package release

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

// Parent has the fields of a parent that the plugin reads.
type Parent struct {
	Kind     string `json:"kind"`
	Metadata struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec   map[string]any `json:"spec"`
	Status Status         `json:"status"`
}

// Status is also the plugin's memory of a release. Every later version of this plugin must read these
// fields.
type Status struct {
	Chart string `json:"chart,omitempty"`
	// Revision is .Release.Revision. It goes up when Digest changes, once the release is installed.
	Revision int `json:"revision,omitempty"`
	// Digest is of the chart and the values.
	Digest string `json:"digest,omitempty"`
	// AppliedRevision is the last one whose objects all existed and whose hooks had all started.
	AppliedRevision int `json:"appliedRevision,omitempty"`
	// HelmRevision is the one at which the release was taken over. Helm has run its hooks.
	HelmRevision int `json:"helmRevision,omitempty"`
	// GeneratedValues is the name of the Secret that holds them, if there is one.
	GeneratedValues string `json:"generatedValues,omitempty"`
	// HasDeleteHooks is set if the release has been installed and has hooks to run when it is deleted.
	HasDeleteHooks bool `json:"hasDeleteHooks,omitempty"`
	// HasRunPreDelete is set when the pre-delete hooks have succeeded.
	HasRunPreDelete bool `json:"hasRunPreDelete,omitempty"`
	// Preview says what taking the release over would change, until that is allowed.
	Preview []string `json:"preview,omitempty"`
}

// A release is the working state of one call.
type release struct {
	request   *oarlock.Request[Parent]
	name      string
	namespace string
	chart     *render.Chart
	values    map[string]any
	cluster   *oarlock.ClusterInfo
	// status starts as the parent's, and becomes the one to report.
	status   Status
	observed map[object.Key]*oarlock.Observed
	// lookedUp are the objects that the chart has found by name with `lookup`.
	lookedUp map[object.Key]bool
	// hidden are the objects that `lookup` does not find although they exist.
	hidden map[object.Key]bool
	// lookupFailure is why a `lookup` has failed. The engine passes on only its text.
	lookupFailure *oarlock.Failure
}

func open(request *oarlock.Request[Parent]) (*release, error) {
	parent := request.Parent
	r := &release{
		request:   request,
		name:      parent.Metadata.Name,
		namespace: parent.Metadata.Namespace,
		status:    parent.Status,
		observed:  map[object.Key]*oarlock.Observed{},
		lookedUp:  map[object.Key]bool{},
	}
	if err := chartutil.ValidateReleaseName(r.name); err != nil {
		return nil, oarlock.Stalled("InvalidSpec", "%s cannot name a release: %v", r.name, err)
	}
	for _, child := range request.Children {
		r.observed[object.KeyOf(child.Ref, r.namespace)] = child
	}

	var config map[string]any
	err := request.Config(&config)
	if err != nil {
		return nil, err
	}
	r.values = loader.MergeMaps(config, parent.Spec)
	if r.chart, err = render.Open(request.Context); err != nil {
		return nil, err
	}
	r.cluster, err = request.Cluster()
	return r, err
}

// advance starts a new revision if the chart or the values have changed.
func (r *release) advance() error {
	values, err := json.Marshal(r.values)
	digest := fmt.Sprintf("%.8x", sha256.Sum256(append(r.chart.Digest(), values...)))
	isInstalled := r.status.AppliedRevision > 0
	if r.status.Revision == 0 || (isInstalled && digest != r.status.Digest) {
		r.status.Revision++
	}
	r.status.Digest = digest
	r.status.Preview = nil
	return err
}

func (r *release) renderer() generated.Renderer {
	return generated.Renderer{
		Chart:     r.chart,
		Now:       r.request.Now(),
		IsChanged: r.status.Digest != r.request.Parent.Status.Digest,
		Options: render.Options{
			Release: common.ReleaseOptions{
				Name:      r.name,
				Namespace: r.namespace,
				Revision:  r.status.Revision,
				IsInstall: r.status.Revision == 1,
				IsUpgrade: r.status.Revision > 1,
			},
			Values:    r.values,
			Cluster:   r.cluster,
			Functions: template.FuncMap{"lookup": r.lookup},
		},
	}
}

// stateName is that of the Secret with the generated values.
func (r *release) stateName() string {
	return "generated." + strings.ToLower(r.request.Parent.Kind) + "." + r.name
}

// storedState returns nil if the release has no Secret of generated values.
func (r *release) storedState() (*generated.State, error) {
	child := r.observed[object.Key{Kind: "Secret", Namespace: r.namespace, Name: r.stateName()}]
	if child == nil {
		return nil, nil
	}
	secret, err := object.FromJSON(child.Object())
	if err != nil {
		return nil, err
	}
	return generated.FromSecret(secret)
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
	before := r.request.Parent.Status
	if state == nil && len(r.observed) > 0 && (before.GeneratedValues != "" || before.Revision == 0) {
		children, err := r.children()
		if err != nil {
			return nil, nil, err
		}
		state, output, err := renderer.Recover(children)
		return state, output, r.renderFailure(err)
	}

	if state == nil {
		state = generated.NewState()
	}
	output, err := renderer.Render(state)
	return state, output, r.renderFailure(err)
}

func (r *release) children() ([]object.Object, error) {
	var children []object.Object
	for _, child := range r.request.Children {
		decoded, err := object.FromJSON(child.Object())
		if err != nil {
			return nil, err
		}
		children = append(children, decoded)
	}
	return children, nil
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

func (r *release) observedAs(manifest object.Object) *oarlock.Observed {
	return r.observed[manifest.Key(r.namespace)]
}
