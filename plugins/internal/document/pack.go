package document

import (
	"errors"
	"path"
	"slices"
	"strings"

	"oarlock.dev/sdk"
)

// settingsFile holds parts of a description, which replace those that are worked out.
const settingsFile = "oarlock.yaml"

// Files are those of a pack.
type Files interface {
	FilePaths() []string
	ReadFile(path string) (content []byte, exists bool)
}

// A Pack is the objects of all files, and the settings.
type Pack struct {
	Documents []*Document
	Settings  oarlock.Description
}

// ReadPack reads each YAML and JSON file, and reports the faults of all files together. It refuses an object for which
// isRule is true in a file with another extension, since passing that over would leave a hole that nobody knows of.
func ReadPack(files Files, isRule func(*Document) bool) (Pack, error) {
	var pack Pack
	var faults []error
	for _, file := range files.FilePaths() {
		content, _ := files.ReadFile(file)
		parsed, err := Parse(file, content)
		switch {
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(file))):
			// A file that is not YAML at all, such as a README, has no documents.
			err = nil
			if index := slices.IndexFunc(parsed, isRule); index >= 0 {
				err = parsed[index].Fault(nil, "only .yaml, .yml and .json files are read; rename this one, or take it out")
			}
		case file != settingsFile:
			pack.Documents = append(pack.Documents, parsed...)
		case len(parsed) > 0:
			err = parsed[0].DecodeStrictly(parsed[0].Content(), nil, &pack.Settings)
		}
		faults = append(faults, err)
	}
	return pack, errors.Join(faults...)
}
