apiVersion: v2
name: oarlock
description: A Kubernetes operator that runs reconcile logic as sandboxed WebAssembly plugins
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
