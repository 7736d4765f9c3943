{{- $certificate := genSelfSignedCert .Release.Name nil nil 365 }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  {{- if .Values.voucher }}
  voucher: {{ randAlphaNum 16 | quote }}
  {{- end }}
  {{- $password := randAlphaNum 16 }}
  password: {{ $password | quote }}
  url: "postgres://{{ .Values.owner }}:{{ $password }}@db"
  tls.crt: {{ $certificate.Cert | quote }}
  tls.key: {{ $certificate.Key | quote }}
