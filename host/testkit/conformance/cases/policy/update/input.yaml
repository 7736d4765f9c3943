# An update has both objects.
apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  operation: UPDATE
  userInfo: {username: ada}
  object:
    apiVersion: conformance.test/v1
    kind: Script
    metadata: {name: script}
    spec:
      note: new
      steps:
      - {call: review.object}
      - {call: review.old-object}
      - {call: review.attributes}
  oldObject:
    apiVersion: conformance.test/v1
    kind: Script
    metadata: {name: script}
    spec:
      note: old
      steps: []
