requests: {cpu: 0.25, memory: 256Mi}
