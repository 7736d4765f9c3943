package values

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/strvals"
	"oarlock.dev/sdk"
)

// A source is one entry of valuesFrom: a key of a Secret or a ConfigMap in the release's namespace.
type source struct {
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	ValuesKey string `json:"valuesKey"`
	// TargetPath is empty if the key holds a values file.
	TargetPath string `json:"targetPath"`
	// Optional passes over a missing object and a missing key.
	Optional bool `json:"optional"`
	// Literal says whether the text for a targetPath is plain, or has the syntax of `--set`. See set.
	Literal *bool `json:"literal"`
}

// NotFound is the reason of the failure for a source that is missing.
const NotFound = "ValuesNotFound"

// These are also the rules of the CRD.
const (
	maxNameLength = 253
	maxPathLength = 250
	namePattern   = `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`
	keyPattern    = `^[\w.-]*$`
	pathPattern   = `^([\w./\\-]|\[\d{1,5}\])*$`
)

var (
	validName = regexp.MustCompile(namePattern)
	validKey  = regexp.MustCompile(keyPattern)
	validPath = regexp.MustCompile(pathPattern)
	yamlLine  = regexp.MustCompile(`^error converting YAML to JSON: yaml: line (\d+):`)
)

func (s source) key() string {
	return cmp.Or(s.ValuesKey, "values.yaml")
}

func (s source) check() error {
	switch {
	case s.Kind != "Secret" && s.Kind != "ConfigMap":
		return errors.New("kind must be Secret or ConfigMap")
	case len(s.Name) > maxNameLength || !validName.MatchString(s.Name):
		return fmt.Errorf("name must be that of a %s in the release's namespace", s.Kind)
	case len(s.ValuesKey) > maxNameLength || !validKey.MatchString(s.ValuesKey):
		return fmt.Errorf("valuesKey may have at most %d letters, digits and the characters - _ .", maxNameLength)
	case s.TargetPath == "":
		return nil
	}
	if len(s.TargetPath) <= maxPathLength && validPath.MatchString(s.TargetPath) {
		if set, err := strvals.Parse(s.TargetPath + "=x"); err == nil && len(set) > 0 {
			return nil
		}
	}
	return fmt.Errorf("targetPath must be a path as in `helm --set`, such as db.users[0].password, of at most %d characters", maxPathLength)
}

// read returns the text under the key, and notes a Secret in resolved. The release is rendered again when the object
// appears or changes.
func (s source) read(context *oarlock.Context, resolved *Resolved) (text string, exists bool, err error) {
	var holder struct {
		Metadata   struct{ UID string }
		Data       map[string]string `json:"data"`
		BinaryData map[string]string `json:"binaryData"`
	}
	isFound, err := context.Get(oarlock.Ref{APIVersion: "v1", Kind: s.Kind, Name: s.Name}, &holder)
	if err != nil {
		return "", false, err
	}
	text, exists = holder.Data[s.key()]
	_, isBinary := holder.BinaryData[s.key()]
	switch {
	case exists && s.Kind == "Secret":
		resolved.SecretUIDs = append(resolved.SecretUIDs, holder.Metadata.UID)
		decoded, err := base64.StdEncoding.DecodeString(text)
		return string(decoded), err == nil, err
	case exists || s.Optional:
		return text, exists, nil
	case !isFound:
		return "", false, oarlock.Stalled(NotFound, "the %s does not exist", s.Kind)
	case isBinary:
		return "", false, oarlock.Stalled(NotFound, "the key is in binaryData, and only data is read")
	default:
		return "", false, oarlock.Stalled(NotFound, "the %s has no such key", s.Kind)
	}
}

// failure says which source an error is about.
func (s source) failure(field string, err error) error {
	failure := oarlock.Failure{Reason: "InvalidValues"}
	if cause, isFailure := errors.AsType[*oarlock.Failure](err); isFailure {
		failure = *cause
	}
	failure.Message = fmt.Sprintf("%s (%s %s, key %s): %v", field, s.Kind, s.Name, s.key(), err)
	return &failure
}

// parseFile reads the first YAML document, as Flux does. The parser's errors quote the text, so only
// their line is passed on.
func parseFile(text string) (map[string]any, error) {
	file, err := common.ReadValues([]byte(strings.TrimPrefix(text, "\uFEFF")))
	if err == nil {
		return file, nil
	}
	if match := yamlLine.FindStringSubmatch(err.Error()); match != nil {
		return nil, fmt.Errorf("it is not valid YAML near line %s", match[1])
	}
	return nil, errors.New("it is not a YAML map of values; a single value needs a targetPath")
}
