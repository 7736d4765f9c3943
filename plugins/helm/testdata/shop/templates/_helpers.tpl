{{- define "shop.pod" -}}
restartPolicy: Never
containers:
- {name: main, image: {{ .Values.image | quote }}}
{{- end }}

{{- define "shop.unused" -}}
{{ lookup "v1" "Node" "" "" }}
{{- end }}
