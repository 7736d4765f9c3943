apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-ping-{{ randAlpha 5 | lower }}
  annotations:
    helm.sh/hook: test
spec: {{- include "shop.pod" . | nindent 2 }}
