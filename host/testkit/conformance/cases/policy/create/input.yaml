# A create has no old object.
apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  operation: CREATE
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
