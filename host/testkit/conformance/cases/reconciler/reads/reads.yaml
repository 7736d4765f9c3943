{apiVersion: v1, kind: ConfigMap, metadata: {name: b, labels: {tier: web}}, data: {key: b-here}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: a-here}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other, labels: {tier: web}}, data: {key: a-other}}
