{apiVersion: v1, kind: ConfigMap, metadata: {name: unready}, data: {key: one}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: running}, status: {active: 1}}
