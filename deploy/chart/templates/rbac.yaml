apiVersion: v1
kind: ServiceAccount
metadata:
  name: oarlock
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock
rules:
- apiGroups: [oarlock.dev]
  resources: [wasmcontrollers, wasmpolicies]
  verbs: [get, list, watch]
# On a WasmController itself, only to add and remove the host's finalizer.
- apiGroups: [oarlock.dev]
  resources: [wasmcontrollers, wasmcontrollers/status, wasmpolicies/status]
  verbs: [patch]
# To tell that a parent is deleted with --cascade=orphan.
- apiGroups: [oarlock.dev]
  resources: [anchors]
  verbs: [get, create, delete]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# To see the crashes of a child's Pods, and why they are not ready.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
# To tell whether a new Pod has the exception of a Deployment or a CronJob.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
# To tell whether a claim is bound only once a Pod uses it.
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
# The findings of audits.
- apiGroups: [wgpolicyk8s.io, openreports.io]
  resources: [policyreports, clusterpolicyreports, reports, clusterreports]
  verbs: [list, create, patch, delete]
{{- if .Values.webhook.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [oarlock-webhook]
  verbs: [get, list, watch, create, patch]
# It owns what the host puts back, so that an uninstall removes that too.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [oarlock]
  verbs: [get]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: oarlock
  namespace: {{ .Release.Namespace }}
rules:
# Everything that is done for a controller or a policy is done as its service account.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [impersonate]
# Modules, the host's own copies of them, and their compiled code.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, delete]
# The kinds that the cluster's APIs were last seen to have.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [oarlock-apis]
  verbs: [patch]
# Pull secrets, and the logins of endpoints.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
# The digests of the compiled code that the hosts share, and the key that encrypts the private parts of records.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [oarlock-code, oarlock-records]
  verbs: [create, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, patch]
{{- if .Values.webhook.enabled }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [oarlock-webhook]
  verbs: [list, watch, create, patch]
{{- end }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: oarlock
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: oarlock}
subjects:
- {kind: ServiceAccount, name: oarlock, namespace: {{ $.Release.Namespace }}}
{{- end }}
