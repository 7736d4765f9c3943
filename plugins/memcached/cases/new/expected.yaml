apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/instance: sessions
    app.kubernetes.io/name: memcached
  name: sessions
  namespace: shop
spec:
  clusterIP: None
  ports:
  - port: 11211
    targetPort: 11211
  selector:
    app.kubernetes.io/instance: sessions
    app.kubernetes.io/name: memcached
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  labels:
    app.kubernetes.io/instance: sessions
    app.kubernetes.io/name: memcached
  name: sessions
  namespace: shop
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/instance: sessions
      app.kubernetes.io/name: memcached
  serviceName: sessions
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: sessions
        app.kubernetes.io/name: memcached
    spec:
      containers:
      - args:
        - --memory-limit=64
        image: memcached:1.6
        name: memcached
        ports:
        - containerPort: 11211
        resources:
          limits:
            memory: 80Mi
  updateStrategy: {}
---
apiVersion: examples.oarlock.dev/v1
kind: Memcached
metadata:
  name: sessions
  namespace: shop
spec:
  memory: 64Mi
  servers: 3
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for StatefulSet shop/sessions to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for StatefulSet shop/sessions to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
  readyServers: 0
