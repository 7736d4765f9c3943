kind: Pod
name: plain
namespace: default
verdict: allowed
---
denials:
- "pod-security: spec.template.spec.containers[0].securityContext.privileged: privileged containers are not allowed"
kind: Deployment
name: web
namespace: default
verdict: denied
