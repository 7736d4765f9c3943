apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-cache
spec:
  ports:
  - port: {{ .Values.port }}
