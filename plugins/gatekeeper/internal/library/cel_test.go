//go:build cel

package library

import "testing"

const celOnly = `
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: fewinitcontainers}
spec:
  crd:
    spec:
      names: {kind: FewInitContainers}
      validation:
        openAPIV3Schema: {type: object, properties: {most: {type: integer, default: 0}}}
  targets:
  - target: admission.k8s.gatekeeper.sh
    code:
    - engine: K8sNativeValidation
      source:
        validations:
        - expression: size(variables.anyObject.spec.initContainers) <= variables.params.most
          messageExpression: "'too many for ' + string(namespaceObject.metadata.labels.tier)"
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: FewInitContainers
metadata: {name: few}
spec: {enforcementAction: warn, parameters: {}, match: {kinds: [{apiGroups: [""], kinds: [Pod]}]}}
`

func TestATemplateWithOnlyCELRunsBesideRego(t *testing.T) {
	files := rules(t)
	files["z.yaml"] = celOnly
	expect(t, load(t, files), reviewOf(pod("shop", "nginx"), ""), untrusted, unowned, "warn [few] too many for production")
}
