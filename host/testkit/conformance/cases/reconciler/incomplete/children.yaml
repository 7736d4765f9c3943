{apiVersion: v1, kind: ConfigMap, metadata: {name: left-out}, data: {key: old}}
