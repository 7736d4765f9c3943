# Where your cluster pulls the image from.
image: oarlock:0.1.0
imagePullSecrets: []

# For the unlabelled controllers, and again for each shard.
replicas: 2
# Each gets its own Deployment and Lease, and serves the WasmControllers labelled oarlock.dev/shard=NAME.
shards: []

webhook:
  # Serve WasmPolicies whose appliesTo has Admission and plugins that have a converter, and grant the rights that this needs.
  enabled: false

# More flags and environment variables for `oarlock run`.
args: []
env: []
envFrom: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  # Compiling a Python or JavaScript plugin takes about 1 GiB for a short while.
  limits: {memory: 2Gi}

# For --plugin-dir or --registry-ca.
volumes: []
volumeMounts: []

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Each field replaces the chart's own, which pass the restricted Pod Security level. The chart names no
# user, so the host runs as the image's 65532, or as whichever the platform assigns, as OpenShift does.
podSecurityContext: {}
securityContext: {}

# Needs the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  # Those by which your Prometheus selects its monitors.
  labels: {}
  # Empty means that of your Prometheus.
  interval: ""

# Lets traffic reach only the metrics and the webhook.
networkPolicy:
  enabled: false
  # The peers of each port. Empty means any. The webhook's callers are the API servers.
  metricsFrom: []
  webhookFrom: []
  # Egress rules. Empty means any. The host needs DNS, the API server and your registries.
  egress: []
