apiVersion: batch/v1
kind: CronJob
metadata:
  name: line-9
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
            - "9"
            image: registry.example/occupancy-report:1
            name: report
          restartPolicy: OnFailure
  schedule: 0 4 * * *
  timeZone: Europe/Oslo
---
apiVersion: examples.oarlock.dev/v2
kind: BusRoute
metadata:
  name: line-9
  namespace: default
spec:
  inService: true
  line: "9"
  report:
    schedule: 0 4 * * *
    timeZone: Europe/Oslo
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
