kind: Pod
name: plain
namespace: default
object:
  apiVersion: v1
  kind: Pod
  metadata:
    name: plain
    namespace: default
  spec:
    containers:
    - image: web:1
      name: app
      resources:
        requests:
          cpu: "0.25"
          memory: 256Mi
verdict: mutated
---
kind: Deployment
name: web
namespace: default
object:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: default
  spec:
    template:
      spec:
        containers:
        - image: web:1
          name: app
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: "0.25"
verdict: mutated
