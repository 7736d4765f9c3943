// Makes every Deployment name its owner.
package main

import (
	"oarlock.dev/sdk"
	"oarlock.dev/sdk/policy"
)

// Deployment can be replaced by the one in k8s.io/api/apps/v1.
type Deployment struct {
	Metadata struct {
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
}

func init() {
	deployments := oarlock.MatchRule{APIGroups: []string{"apps"}, Resources: []string{"deployments"}}
	description := oarlock.Description{
		Name:    "@name@",
		Version: "0.1.0",
		Match:   &oarlock.Match{Rules: []oarlock.MatchRule{deployments}},
	}
	policy.Register(description, evaluate)
}

func evaluate(review *oarlock.Review[Deployment], verdict *oarlock.Verdict) error {
	if review.Object != nil && review.Object.Metadata.Labels["owner"] == "" {
		verdict.Deny("metadata.labels.owner", "name the team that owns this")
	}
	return nil
}

// The host calls only what init has registered.
func main() {}
