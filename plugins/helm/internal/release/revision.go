package release

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// mostCharts is how many of a release's charts its status remembers.
const mostCharts = 10

// chooseSalt is for values that have come from a Secret. Whoever can read the release must not be able to try passwords
// against its digest. The salt comes from the Secrets' UIDs, which only their readers know. It is then stored, so that
// a Secret that is made again with the same content starts no revision.
func (r *release) chooseSalt() error {
	if len(r.inputs.SecretUIDs) == 0 {
		return nil
	}
	r.salt = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, r.inputs.SecretUIDs)))
	state, err := r.storedState()
	if state != nil && state.Salt != "" {
		r.salt = state.Salt
	}
	return err
}

// digests returns the digest of the chart, and the one of all that makes a revision.
func (r *release) digests() (chart, revision string, err error) {
	content, err := json.Marshal(r.inputs.Values)
	if err == nil && len(r.inputs.Patches) > 0 {
		var patches []byte
		patches, err = json.Marshal(r.inputs.Patches)
		content = append(content, patches...)
	}
	ofChart := r.chart.Digest()
	return fmt.Sprintf("%.4x", ofChart), fmt.Sprintf("%.8x", sha256.Sum256(slices.Concat(ofChart, content, []byte(r.salt)))), err
}

// advance starts a new revision if the chart or the values have changed. A release whose objects have never all been
// written stays at its first revision, and so is installed again.
func (r *release) advance() error {
	chart, digest, err := r.digests()
	if err != nil {
		return err
	}
	status := &r.status
	status.Preview = nil
	if digest != status.Digest {
		isInstalled := status.AppliedRevision > 0
		if status.Revision == 0 || isInstalled {
			status.Revision++
		}
		status.Digest = digest
		earlier := slices.Index(status.Charts, chart)
		status.Operation = Operation{IsRollback: isInstalled && earlier >= 0 && earlier < len(status.Charts)-1}
	}

	if earlier := slices.Index(status.Charts, chart); earlier >= 0 {
		status.Charts = status.Charts[:earlier+1]
	} else {
		status.Charts = append(slices.Clone(status.Charts[max(len(status.Charts)+1-mostCharts, 0):]), chart)
	}
	return nil
}

// noteChart stores the name and the version of the rendered chart. Where that version differs from the applied one, it
// has the last word on whether a new revision is a rollback. An older chart's upgrade hooks would migrate data that a newer one
// has migrated already.
func (r *release) noteChart(chart string) {
	if r.status.AppliedRevision > 0 {
		r.status.AppliedChart = cmp.Or(r.status.AppliedChart, r.status.Chart)
	}
	if order := compareVersions(chart, r.status.AppliedChart); order != 0 {
		r.status.IsRollback = order < 0
	}
	r.status.Chart = chart
}

// compareVersions takes two texts such as "podinfo-6.9.0". It returns 0 unless they are versions of one chart.
func compareVersions(one, other string) int {
	name, version := splitChart(one)
	otherName, otherVersion := splitChart(other)
	if version == nil || otherVersion == nil || name != otherName {
		return 0
	}
	return version.Compare(otherVersion)
}

// splitChart cuts at the first hyphen that a version follows, since both parts may have hyphens.
func splitChart(chart string) (string, *semver.Version) {
	for index, character := range chart {
		rest := chart[index+1:]
		if numbers, _, _ := strings.Cut(rest, "-"); character == '-' && strings.Contains(numbers, ".") {
			if version, err := semver.NewVersion(rest); err == nil {
				return chart[:index], version
			}
		}
	}
	return chart, nil
}
