package release

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"oarlock.dev/plugins/helm/internal/generated"
	"oarlock.dev/plugins/helm/internal/object"
	"oarlock.dev/plugins/helm/internal/render"
	"oarlock.dev/sdk"
)

const (
	// RecordAnnotation on a parent names the namespace of Helm's record, or is noRecord.
	RecordAnnotation = "charts.oarlock.dev/helm-record"
	// noRecord is no namespace's name. It says that the release has no record.
	noRecord = "None"

	// Flux labels each object with the name and the namespace of its HelmRelease.
	fluxLabelPrefix = "helm.toolkit.fluxcd.io/"
	// argoAnnotation is "APPLICATION:GROUP/KIND:NAMESPACE/NAME". A cluster-scoped object has its Application's
	// destination as the namespace.
	argoAnnotation = "argocd.argoproj.io/tracking-id"
)

type fluxRelease struct {
	Spec   struct{ Suspend bool }
	Status struct{ StorageNamespace string }
}

var fluxReleases = oarlock.Kind[fluxRelease]{APIVersion: "helm.toolkit.fluxcd.io/v2", Kind: "HelmRelease"}

// An earlierRelease is what Helm, Flux or Argo CD has made of the release.
type earlierRelease struct {
	// record is nil if the manifests were applied without one, as Argo CD applies them.
	record *helmRecord
	// recorded has the manifests that Helm has applied, and hooks those of its hooks.
	recorded map[object.Key]object.Object
	hooks    map[object.Key]object.Object
	// live has those of both that exist.
	live map[object.Key]object.Object
}

// findEarlierRelease returns nil if nothing else has a release of the parent's name. It fails if Helm's objects are
// there and their record is not. To install over them would replace their passwords, and run the install hooks again.
func (r *release) findEarlierRelease() (*earlierRelease, error) {
	told := r.parent.Metadata.Annotations[RecordAnnotation]
	searched := cmp.Or(told, r.status.HelmNamespace, r.namespace)
	if told != noRecord {
		if earlier, err := r.readRecorded(searched); earlier != nil || err != nil {
			return earlier, err
		}
	}

	earlier := r.readUnrecorded()
	isUnrecorded := r.status.HelmRevision > 0 && len(r.children) > 0
	var ofHelm []object.Key
	for _, key := range sortedKeys(earlier.live) {
		live := earlier.live[key]
		// An uninstall leaves the hooks and the kept objects.
		isLeftOver := live.Annotation(hookAnnotation) != "" || meansKeep(live.Annotation(resourcePolicyAnnotation))
		if r.observed[key] != nil || isLeftOver {
			continue
		}
		isOfHelm := r.isOfHelm(live)
		if !isOfHelm || told == noRecord {
			isUnrecorded = isUnrecorded || isOfHelm || r.isOfArgo(live)
			continue
		}
		if namespace, _, err := r.fluxReleaseOf(live); err != nil {
			return nil, err
		} else if namespace != "" && namespace != searched && told == "" {
			searched = namespace
			if earlier, err := r.readRecorded(searched); earlier != nil || err != nil {
				return earlier, err
			}
		}
		ofHelm = append(ofHelm, key)
	}
	if len(ofHelm) > 0 {
		return nil, oarlock.Stalled("TakeOverFailed", "%s is part of Helm's release %s, whose record is not in the namespace %s; "+
			"annotate the parent with %s=NAMESPACE, or with the value %s if there is no record", ofHelm[0], r.name, searched, RecordAnnotation, noRecord)
	}
	if isUnrecorded {
		return earlier, nil
	}
	return nil, nil
}

func sortedKeys(objects map[object.Key]object.Object) []object.Key {
	return slices.SortedFunc(maps.Keys(objects), func(a, b object.Key) int {
		return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Namespace, b.Namespace))
	})
}

// readRecorded returns nil if this namespace has no record of the release.
func (r *release) readRecorded(namespace string) (*earlierRelease, error) {
	record, err := r.lastHelmRecord(namespace)
	if record == nil {
		return nil, err
	}
	objects, hooks, err := record.manifests()
	if err != nil {
		return nil, err
	}
	return &earlierRelease{record: record, recorded: r.byKey(objects), hooks: r.byKey(hooks), live: r.readAll(slices.Concat(objects, hooks))}, nil
}

// readUnrecorded finds the existing objects by the names that the chart renders.
func (r *release) readUnrecorded() *earlierRelease {
	options := r.renderer().Options
	options.Release.Revision, options.Release.IsInstall = 1, true
	options.IsLenient = true
	maps.Copy(options.Functions, generated.Placeholders())
	output, err := r.chart.Render(options)
	if err != nil {
		// The real render reports the failure.
		output = new(render.Output)
	}
	return &earlierRelease{live: r.readAll(output.All())}
}

// readAll returns the objects that exist. What the grant does not cover is not taken over.
func (r *release) readAll(manifests []object.Object) map[object.Key]object.Object {
	all := map[object.Key]object.Object{}
	for _, manifest := range manifests {
		if live, err := r.readLive(manifest); live != nil && err == nil {
			all[manifest.Key(r.namespace)] = live
		}
	}
	return all
}

// readLive returns nil if the object does not exist.
func (r *release) readLive(manifest object.Object) (object.Object, error) {
	var data json.RawMessage
	if exists, err := r.request.Get(manifest.Ref(), &data); !exists {
		return nil, err
	}
	return object.FromJSON(data)
}

// isOfHelm reports whether Helm has marked the object as this release's.
func (r *release) isOfHelm(live object.Object) bool {
	return live.Annotation("meta.helm.sh/release-name") == r.name && live.Annotation("meta.helm.sh/release-namespace") == r.namespace
}

// isOfArgo reports whether Argo CD has applied the object for this release's namespace.
func (r *release) isOfArgo(live object.Object) bool {
	return strings.HasSuffix(live.Annotation(argoAnnotation), ":"+r.namespace+"/"+live.Name())
}

// fluxReleaseOf returns the namespace in which Flux stores the record of an object's release, or "" if the object is
// not Flux's. While Flux still acts on that release, stop is the command that stops it.
func (r *release) fluxReleaseOf(member object.Object) (storage, stop string, err error) {
	name := member.Text("metadata", "labels", fluxLabelPrefix+"name")
	namespace := member.Text("metadata", "labels", fluxLabelPrefix+"namespace")
	if name == "" || namespace == "" {
		return "", "", nil
	}
	found, err := fluxReleases.Get(r.request.Context, namespace, name)
	if found == nil || err != nil {
		return namespace, "", err
	}
	if !found.Spec.Suspend {
		stop = "flux suspend helmrelease " + name + " -n " + namespace
	}
	return cmp.Or(found.Status.StorageNamespace, namespace), stop, nil
}
