{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept-far, namespace: other}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: left-out}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: retained, namespace: other, annotations: {oarlock.dev/retain: "true"}}, data: {key: old}}
