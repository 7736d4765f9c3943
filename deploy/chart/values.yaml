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
  # Where the Pods listen. On a private GKE cluster, the API server can reach only 443 and 10250 unless you open more.
  port: 8443

# Put the Pods that serve the webhook on their nodes' network, where the API server cannot reach the Pods' own, as on
# EKS with Calico. Each then needs a node to itself, with both ports free.
hostNetwork: false
# The port of the metrics and the probes. The annotation prometheus.io/port follows it.
metricsPort: 8080

# Keep the plugins' compiled code in the cluster, so that a new Pod is ready in seconds.
shareCode: true

# More flags and environment variables for `oarlock run`.
args: []
env: []
envFrom: []

resources:
  # With a chart and a Gatekeeper pack, a host takes about 220 MiB while it starts, and is then nearly idle on less than 100.
  requests: {cpu: 100m, memory: 256Mi}
  # For compiling. Plugins in Rust load under 256Mi, and the two runtimes under 1Gi.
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
