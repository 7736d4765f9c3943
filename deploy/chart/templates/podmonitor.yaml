{{- if (.Values.podMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: oarlock
  namespace: {{ .Release.Namespace }}
  {{- with .Values.podMonitor.labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: oarlock
  # The job is then oarlock, or oarlock-NAME for a shard, as the alerts expect.
  jobLabel: app.kubernetes.io/instance
  podMetricsEndpoints:
  - port: metrics
    {{- with .Values.podMonitor.interval }}
    interval: {{ quote . }}
    {{- end }}
{{- end }}
