package render

import (
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"oarlock.dev/sdk"
)

// capabilities stands in for .Capabilities while an API is unavailable.
type capabilities struct {
	*common.Capabilities
	APIVersions apiVersions
}

// apiVersions is a list, as Helm's own type is, since charts also range over it.
type apiVersions []string

// unavailable is of the render that is under way. A list has no room for it.
var unavailable []string

// Has fails if the answer is unknown. With false, the chart would drop what it renders for that API.
func (v apiVersions) Has(wanted string) (bool, error) {
	for _, apiVersion := range unavailable {
		if strings.HasPrefix(wanted, apiVersion+"/") {
			return false, &oarlock.Failure{Reason: "ReadFailed", Message: "the API " + apiVersion + " is down", Retry: true}
		}
	}
	return slices.Contains(v, wanted), nil
}

// guardUnavailable makes a chart fail if it asks for a kind of an API whose kinds are unknown.
func guardUnavailable(values common.Values, known *common.Capabilities, cluster *oarlock.ClusterInfo) {
	if cluster != nil && len(cluster.Unavailable) > 0 {
		unavailable = cluster.Unavailable
		values["Capabilities"] = capabilities{known, apiVersions(known.APIVersions)}
	}
}
