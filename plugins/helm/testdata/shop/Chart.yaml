apiVersion: v2
name: shop
description: A chart with one of each thing that the Helm runtime treats specially
version: 1.0.0
kubeVersion: ">=1.25.0-0"
dependencies:
- {name: cache, version: 1.0.0, condition: cache.enabled}
