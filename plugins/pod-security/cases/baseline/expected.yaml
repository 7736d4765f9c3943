# oarlock format 3
kind: Pod
name: plain
namespace: default
verdict: allowed
---
denials:
- "pod-security: [no-privileged] spec.template.spec.containers[0].securityContext.privileged: privileged containers are not allowed"
kind: Deployment
name: web
namespace: default
verdict: denied
