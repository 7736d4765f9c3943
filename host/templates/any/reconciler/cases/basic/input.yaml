apiVersion: example.com/v1
kind: "@kind@"
metadata:
  name: sample
spec:
  to: world
