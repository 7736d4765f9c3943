apiVersion: batch/v1
kind: Job
metadata:
  name: clean-up-2
  namespace: env-default-pr-12
spec:
  backoffLimit: 0
  template:
    spec:
      containers:
      - args:
        - clean-up
        env:
        - name: PGHOST
          value: database
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef:
              key: password
              name: database
        image: shop:pr-12
        name: app
      restartPolicy: Never
---
apiVersion: examples.oarlock.dev/v1
kind: TestEnvironment
metadata:
  deletionTimestamp: "2026-01-01T00:00:00Z"
  name: pr-12
  namespace: default
spec:
  image: shop:pr-12
  snapshot: nightly
  team: checkout
  timeToLive: 168h
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job env-default-pr-12/clean-up-2 to become ready
    observedGeneration: 1
    reason: Deleting
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job env-default-pr-12/clean-up-2 to become ready
    observedGeneration: 1
    reason: Deleting
    status: "True"
    type: Reconciling
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the Job env-default-pr-12/clean-up-1 failed, and is tried again
    observedGeneration: 1
    reason: JobFailed
    status: "False"
    type: CleanedUp
  observedGeneration: 1
  phase: CleanUpFailed
