apiVersion: v1
data:
  GREETING: hello
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: shop
  name: shop
  namespace: default
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: shop
  name: shop
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      annotations:
        examples.oarlock.dev/settings: 71cad65aa92ed0d0
      labels:
        app.kubernetes.io/name: shop
    spec:
      containers:
      - envFrom:
        - configMapRef:
            name: shop
        image: mirror.example/shop:1.0
        name: app
        ports:
        - containerPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/name: shop
  name: shop
  namespace: default
spec:
  ports:
  - port: 80
    targetPort: 8080
  selector:
    app.kubernetes.io/name: shop
---
apiVersion: examples.oarlock.dev/v1
kind: WebApp
metadata:
  name: shop
  namespace: default
spec:
  image: shop:1.0
  port: 8080
  replicas: 2
  settings:
    GREETING: hello
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
  readyReplicas: 2
