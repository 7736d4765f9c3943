# oarlock format 3
denials:
- "pod-security: [run-as-non-root] spec.containers[0].securityContext.runAsNonRoot: must be true, here or for the whole Pod"
- "pod-security: [seccomp] spec.containers[0].securityContext.seccompProfile.type: must be RuntimeDefault or Localhost, here or for the whole Pod"
- "pod-security: [no-privilege-escalation] spec.containers[0].securityContext.allowPrivilegeEscalation: must be false"
- "pod-security: [capabilities] spec.containers[0].securityContext.capabilities.drop: must include ALL"
kind: Pod
name: plain
namespace: default
verdict: denied
