apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec: {replicas: 2}
status: {observedGeneration: 1, replicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 2}
