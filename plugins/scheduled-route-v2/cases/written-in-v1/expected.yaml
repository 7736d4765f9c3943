apiVersion: batch/v1
kind: CronJob
metadata:
  name: line-7
  namespace: default
spec:
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - args:
            - --route
            - "7"
            image: registry.example/occupancy-report:1
            name: report
          restartPolicy: OnFailure
  schedule: 0 3 * * *
---
apiVersion: examples.oarlock.dev/v1
kind: BusRoute
metadata:
  name: line-7
  namespace: default
spec:
  active: true
  number: "7"
  schedule: 0 3 * * *
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
