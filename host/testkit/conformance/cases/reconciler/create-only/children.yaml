{apiVersion: batch/v1, kind: Job, metadata: {name: running}, status: {active: 1}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: create-only}, data: {key: old}}
