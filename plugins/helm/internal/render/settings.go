package render

import (
	"fmt"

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
}

// ReadSettings returns empty settings if there is no such file.
func ReadSettings(context *oarlock.Context) (*Settings, error) {
	settings := new(Settings)
	if content, exists := readFile(context, SettingsFile); exists {
		if err := yaml.UnmarshalStrict(content, settings); err != nil {
			return nil, fmt.Errorf("%s: %w", SettingsFile, err)
		}
	}
	return settings, nil
}
