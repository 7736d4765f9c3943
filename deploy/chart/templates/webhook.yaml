{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: oarlock-webhook
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: oarlock
    app.kubernetes.io/instance: oarlock
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
# The host fills these in. They are made here so that they go with the release.
---
apiVersion: v1
kind: Secret
metadata:
  name: oarlock-webhook
  namespace: {{ .Release.Namespace }}
{{- range list "Mutating" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: oarlock-webhook
{{- end }}
{{- end }}
