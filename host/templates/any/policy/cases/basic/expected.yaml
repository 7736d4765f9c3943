kind: Deployment
name: owned
namespace: default
verdict: allowed
---
denials:
- "@name@: metadata.labels.owner: name the team that owns this"
kind: Deployment
name: stray
namespace: default
verdict: denied
