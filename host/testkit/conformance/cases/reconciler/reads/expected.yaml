apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: context.get
    name: a
  - call: context.get
    name: a
    namespace: other
  - call: context.get
    name: absent
  - call: context.select
  - call: context.select
    selector: tier=web
  - call: context.select
    namespace: other
  - call: context.select
    namespace: "*"
    selector: tier
  - call: context.select
    selector: tier=db
  - call: context.get
    catch: true
    name: a
    namespace: secret
  - call: context.select
    catch: true
    namespace: secret
  - call: response.set-status
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
  results:
  - - context.get
    - a-here
  - - context.get
    - a-other
  - - context.get
    - null
  - - context.select
    - - a-here
      - b-here
  - - context.select
    - - b-here
  - - context.select
    - - a-other
  - - context.select
    - - b-here
      - a-other
  - - context.select
    - []
  - - context.get
    - NotGranted
  - - context.select
    - NotGranted
