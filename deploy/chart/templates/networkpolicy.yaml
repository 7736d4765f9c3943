{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oarlock
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: oarlock
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: metrics}]
    {{- with $policy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- if .Values.webhook.enabled }}
  - ports: [{port: webhook}]
    {{- with $policy.webhookFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  egress: {{ toJson ($policy.egress | default (list dict)) }}
{{- end }}
