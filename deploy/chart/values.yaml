# The image that you built from deploy/Dockerfile and pushed.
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
priorityClassName: ""
