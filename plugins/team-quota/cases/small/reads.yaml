apiVersion: v1
kind: ConfigMap
metadata:
  name: tier-small
  namespace: platform
data: {pods: "10"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tier-empty
  namespace: platform
