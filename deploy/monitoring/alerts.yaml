# Prometheus alert rules. They take the scrape job to be named oarlock, as the chart's PodMonitor names it.
# Each has an entry in docs/monitoring.md.
groups:
- name: oarlock
  rules:
  - alert: OarlockNoLeader
    expr: max by (job) (oarlock_leader) == 0 or absent(oarlock_leader{job="oarlock"})
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "No Oarlock host is leading, so nothing is reconciled"}
  - alert: OarlockPolicyFailing
    expr: sum by (policy) (rate(oarlock_policy_verdicts_total{verdict="failed"}[5m])) > 0
    for: 10m
    labels: {severity: critical}
    annotations: {summary: "The policy {{ $labels.policy }} gives no verdicts"}
  - alert: OarlockNotReady
    expr: >-
      max by (controller, policy) (oarlock_ready) == 0
      unless on (controller, policy) oarlock_rollout_phase{phase=~"Held|Progressing|RolledBack"} == 1
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.controller }}{{ $labels.policy }} does not serve what its spec names"}
  - alert: OarlockRolloutStopped
    expr: max by (controller, policy, phase) (oarlock_rollout_phase{phase=~"Held|RolledBack"}) == 1
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "The rollout of {{ $labels.controller }}{{ $labels.policy }} is {{ $labels.phase }}"}
  - alert: OarlockParentsStalled
    expr: max by (controller) (oarlock_parents{state="stalled"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "Parents of {{ $labels.controller }} need a person"}
  - alert: OarlockQueueBacklog
    expr: min_over_time(oarlock_queue_depth[15m]) > 100
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.controller }} is not keeping up"}
