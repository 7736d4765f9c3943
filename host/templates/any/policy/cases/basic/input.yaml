apiVersion: apps/v1
kind: Deployment
metadata:
  name: owned
  labels: {owner: team-a}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stray
