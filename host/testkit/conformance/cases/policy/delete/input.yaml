# A delete has only the old object.
apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  operation: DELETE
  userInfo: {username: ada}
  oldObject:
    apiVersion: conformance.test/v1
    kind: Script
    metadata: {name: script}
    spec:
      note: old
      steps:
      - {call: review.object}
      - {call: review.old-object}
      - {call: review.attributes}
