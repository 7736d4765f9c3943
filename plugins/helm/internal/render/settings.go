package render

import (
	"fmt"
	"slices"

	"oarlock.dev/sdk"
	"sigs.k8s.io/yaml"
)

// SettingsFile is packed with a chart, and is no part of it.
const SettingsFile = "oarlock.yaml"

// Settings are what the file holds. Each part of the description that it has replaces the one that is
// worked out from the chart.
type Settings struct {
	oarlock.Description
	// TakeOver asks for the access that taking over Helm's releases needs.
	TakeOver bool `json:"takeOver"`
	// ValuesFrom asks for the reads that a release's valuesFrom needs.
	ValuesFrom bool `json:"valuesFrom"`
	// TrustPatches lets a release's own patches change any object in any way.
	TrustPatches bool `json:"trustPatches"`
}

// HelmRecords is the glob for the names of the Secrets in which Helm stores releases.
const HelmRecords = "sh.helm.release.v1.*"

// settingsFile also accepts what `oarlock inspect` prints beside the description. That is about the
// pack, and sets nothing.
type settingsFile struct {
	Settings
	Access  any `json:"access"`
	Exports any `json:"exports"`
	Files   any `json:"files"`
	SHA256  any `json:"sha256"`
}

// ReadSettings returns empty settings if there is no such file.
func ReadSettings(context *oarlock.Context) (*Settings, error) {
	var file settingsFile
	if content, exists := readFile(context, SettingsFile); exists {
		if err := yaml.UnmarshalStrict(content, &file); err != nil {
			return nil, fmt.Errorf("%s: %w", SettingsFile, err)
		}
	}
	// What `inspect` prints has the access of takeOver without that key. With the access alone, Helm's
	// objects would be adopted as those of a new install, with new passwords.
	file.TakeOver = file.TakeOver || slices.ContainsFunc(file.Children, func(rule oarlock.Rule) bool {
		return rule.Adoption == "Uncontrolled" && slices.Contains(rule.Names, HelmRecords)
	})
	return &file.Settings, nil
}
