# For people. Nobody is bound to these roles, but a namespace's administrators have the team's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock-reader
rules:
- apiGroups: [oarlock.dev]
  resources: [wasmcontrollers, wasmpolicies, wasmrollouts]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock-team
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [oarlock.dev]
  resources: [wasmrollouts, wasmpreviews]
  verbs: [get, list, watch, create, update, patch, delete]
# Modules that are not in a registry.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, create, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock-previewer
rules:
- apiGroups: [oarlock.dev]
  resources: [wasmpreviews]
  verbs: [create, get]
---
# Lets every user's commands tell whether a host is running. A lease holds a Pod's name and a time.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: oarlock-liveness
  namespace: {{ .Release.Namespace }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: oarlock-liveness
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oarlock-liveness}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
