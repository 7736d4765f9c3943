apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  template:
    spec: {{- include "shop.pod" . | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-setup
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: "-1"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-announce
  annotations:
    helm.sh/hook: post-install,post-upgrade
spec:
  template:
    spec: {{- include "shop.pod" . | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-backup
  annotations:
    helm.sh/hook: pre-delete
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec: {{- include "shop.pod" . | nindent 6 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-farewell
  annotations:
    helm.sh/hook: post-delete
spec: {{- include "shop.pod" . | nindent 2 }}
