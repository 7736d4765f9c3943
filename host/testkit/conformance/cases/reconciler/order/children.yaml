{apiVersion: v1, kind: ConfigMap, metadata: {name: ready}, data: {key: old}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: running}, status: {active: 1}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: old-update-after}, data: {key: old}}
