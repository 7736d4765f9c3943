package generated

import (
	"encoding/json"
	"testing"
	"text/template"
	"time"

	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
)

// A release plays the part of package release: it counts revisions, stores the state, and answers
// `lookup` from what it has last rendered.
type release struct {
	t         *testing.T
	templates map[string]string
	values    map[string]any
	revision  int
	now       time.Time
	state     *State
	objects   []object.Object
	// others are objects of the cluster that are not the release's.
	others []object.Object
	// passes counts the runs of a template that calls `pass`.
	passes int
}

func newRelease(t *testing.T, templates map[string]string) *release {
	return &release{t: t, templates: templates, now: time.Now(), state: NewState()}
}

func (r *release) renderer(isChanged bool) Renderer {
	made := renderer(r.t, r.templates, r.values)
	made.Now, made.IsChanged = r.now, isChanged
	made.Options.Release.Name, made.Options.Release.Namespace, made.Options.Release.Revision = "main", "shop", r.revision
	made.Options.Functions = template.FuncMap{
		"pass": func() string { r.passes++; return "" },
		"lookup": func(_, kind, _, name string) (map[string]any, error) {
			for _, each := range append(r.others, r.objects...) {
				if each.Kind() == kind && each.Name() == name {
					return each, nil
				}
			}
			return map[string]any{}, nil
		},
	}
	return made
}

// applied returns the text of each field by its place.
func (r *release) applied(output *render.Output, err error) map[string]string {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
	r.state, r.objects = stored(r.t, r.state), output.All()
	texts := map[string]string{}
	for place, field := range placesOf(r.objects, "shop") {
		texts[place] = field.Text
	}
	return texts
}

// upgrade renders the next revision.
func (r *release) upgrade(values map[string]any) map[string]string {
	r.t.Helper()
	r.revision++
	r.values = values
	return r.applied(r.renderer(true).Render(r.state))
}

// again renders with no change of the chart or the values.
func (r *release) again() map[string]string {
	r.t.Helper()
	return r.applied(r.renderer(false).Render(r.state))
}

// recover replaces the state by one that is made from the objects.
func (r *release) recover() map[string]string {
	r.t.Helper()
	state, output, err := r.renderer(true).Recover(r.objects)
	r.state = state
	return r.applied(output, err)
}

func (r *release) stateSize() int {
	encoded, _ := json.Marshal(r.state)
	return len(encoded)
}

func yamlValues(t *testing.T, text string) map[string]any {
	t.Helper()
	objects, err := object.FromYAML("{apiVersion: v1, kind: Values, values: {" + text + "}}")
	if err != nil {
		t.Fatal(err)
	}
	var values map[string]any
	_ = json.Unmarshal(mustEncode(objects[0]["values"]), &values)
	return values
}
