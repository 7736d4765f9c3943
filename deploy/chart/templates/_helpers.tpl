{{/*
The fields of .base, each replaced by that of .given, as YAML. Defaults that are merged here and not
in values.yaml also reach a release that is upgraded with --reuse-values.
*/}}
{{- define "oarlock.overlay" -}}
{{- $fields := deepCopy .base }}
{{- range $name, $value := .given }}
{{- $_ := set $fields $name $value }}
{{- end }}
{{- toYaml $fields }}
{{- end }}
