{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: a-here}}
