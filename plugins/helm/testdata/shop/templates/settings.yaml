apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  annotations:
    helm.sh/resource-policy: keep
data:
  owner: {{ required "name the shop's owner" .Values.owner | quote }}
  region: {{ dig "data" "name" "nowhere" (lookup "v1" "ConfigMap" .Release.Namespace "region") | quote }}
  hasJobs: {{ .Capabilities.APIVersions.Has "batch/v1" | quote }}
  files: {{ .Files.Glob "files/**" | len | quote }}
  motd: |
    {{ tpl (.Files.Get "files/motd.txt") . }}
