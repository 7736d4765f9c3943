{apiVersion: batch/v1, kind: Job, metadata: {name: running}, status: {active: 1}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: broken}, status: {conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: other}, data: {key: two}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: near}, data: {key: one}}
