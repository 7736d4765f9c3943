apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: two-replicas
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE, UPDATE]}
  validations:
  - expression: object.spec.replicas >= 2
    message: run at least two replicas in production
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: two-replicas
spec:
  policyName: two-replicas
  validationActions: [Warn]
  matchResources:
    namespaceSelector:
      matchLabels: {tier: production}
