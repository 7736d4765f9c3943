{{- $podSecurity := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $metricsPort := int (.Values.metricsPort | default 8080) }}
{{- $webhookPort := int (.Values.webhook.port | default 8443) }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if eq (get $annotations "prometheus.io/port") "8080" }}
{{- $_ := set $annotations "prometheus.io/port" (toString $metricsPort) }}
{{- end }}
{{- range $shard := prepend .Values.shards "" }}
{{- $name := trimSuffix "-" (printf "oarlock-%s" $shard) }}
{{- $labels := dict "app.kubernetes.io/name" "oarlock" "app.kubernetes.io/instance" $name }}
{{- $webhook := and $.Values.webhook.enabled (not $shard) }}
{{- $hostNetwork := and $.Values.hostNetwork (not $shard) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $.Values.replicas }}
  # An old Pod goes only once a new one is ready. With hostNetwork, the new one may need the old one's node.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ if and $hostNetwork (gt (int $.Values.replicas) 1) }}1{{ else }}0{{ end }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: oarlock
      # A Service named oarlock-… would otherwise set OARLOCK_… variables.
      enableServiceLinks: false
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext: {{- include "oarlock.overlay" (dict "base" $podSecurity "given" $.Values.podSecurityContext) | nindent 8 }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- toYaml $labels | nindent 12 }}
      containers:
      - name: oarlock
        image: {{ $.Values.image | quote }}
        args:
        - run
        - --host-namespace={{ $.Release.Namespace }}
        - --listen=:{{ $metricsPort }}
        - --cache-dir=/cache
        - --log-format=json
        {{- if $shard }}
        - --shard={{ $shard }}
        {{- end }}
        {{- if $webhook }}
        - --webhook-listen=:{{ $webhookPort }}
        {{- end }}
        {{- range $.Values.args }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: OARLOCK_SHARE_CODE, value: {{ ne (toString $.Values.shareCode) "false" | quote }}}
        {{- with $.Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with $.Values.envFrom }}
        envFrom: {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ $metricsPort }}}
        {{- if $webhook }}
        - {name: webhook, containerPort: {{ $webhookPort }}}
        {{- end }}
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        resources: {{- toYaml $.Values.resources | nindent 10 }}
        securityContext: {{- include "oarlock.overlay" (dict "base" $security "given" $.Values.securityContext) | nindent 10 }}
        volumeMounts: {{- toYaml (prepend $.Values.volumeMounts (dict "name" "cache" "mountPath" "/cache")) | nindent 8 }}
      volumes: {{- toYaml (prepend $.Values.volumes (dict "name" "cache" "emptyDir" (dict "sizeLimit" "2Gi"))) | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
{{- end }}
