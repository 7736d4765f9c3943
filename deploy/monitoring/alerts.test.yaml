# For `promtool test rules`. Each alert is quiet at first, and then fires for one series alone.
rule_files: [alerts.yaml]
tests:
- name: OarlockNoLeader
  interval: 1m
  input_series:
  - {series: 'oarlock_leader{job="oarlock",instance="a"}', values: 1+0x5 0+0x10}
  - {series: 'oarlock_leader{job="oarlock",instance="b"}', values: 0+0x15}
  alert_rule_test:
  - {alertname: OarlockNoLeader, eval_time: 5m}
  - alertname: OarlockNoLeader
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: critical, job: oarlock}
      exp_annotations: {summary: "No Oarlock host is leading, so nothing is reconciled"}
- name: OarlockPolicyFailing
  interval: 1m
  input_series:
  - {series: 'oarlock_policy_verdicts_total{policy="a",verdict="failed"}', values: 0+1x20}
  - {series: 'oarlock_policy_verdicts_total{policy="b",verdict="denied"}', values: 0+1x20}
  alert_rule_test:
  - {alertname: OarlockPolicyFailing, eval_time: 5m}
  - alertname: OarlockPolicyFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: critical, policy: a}
      exp_annotations: {summary: "The policy a gives no verdicts"}
- name: OarlockNotReady
  interval: 1m
  input_series:
  - {series: 'oarlock_ready{controller="a"}', values: 0+0x20}
  - {series: 'oarlock_ready{controller="b"}', values: 0+0x20}
  - {series: 'oarlock_rollout_phase{controller="b",phase="Held"}', values: 1+0x20}
  alert_rule_test:
  - {alertname: OarlockNotReady, eval_time: 10m}
  - alertname: OarlockNotReady
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, controller: a}
      exp_annotations: {summary: "a does not serve what its spec names"}
- name: OarlockRolloutStopped
  interval: 1m
  input_series:
  - {series: 'oarlock_rollout_phase{controller="a",phase="Held"}', values: 1+0x40}
  - {series: 'oarlock_rollout_phase{controller="b",phase="Complete"}', values: 1+0x40}
  alert_rule_test:
  - {alertname: OarlockRolloutStopped, eval_time: 20m}
  - alertname: OarlockRolloutStopped
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: warning, controller: a, phase: Held}
      exp_annotations: {summary: "The rollout of a is Held"}
- name: OarlockParentsStalled
  interval: 1m
  input_series:
  - {series: 'oarlock_parents{controller="a",state="stalled"}', values: 2+0x40}
  - {series: 'oarlock_parents{controller="b",state="ready"}', values: 2+0x40}
  alert_rule_test:
  - {alertname: OarlockParentsStalled, eval_time: 20m}
  - alertname: OarlockParentsStalled
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: warning, controller: a}
      exp_annotations: {summary: "Parents of a need a person"}
- name: OarlockQueueBacklog
  interval: 1m
  input_series:
  - {series: 'oarlock_queue_depth{controller="a"}', values: 500+0x40}
  - {series: 'oarlock_queue_depth{controller="b"}', values: 500+0x5 0+0x35}
  alert_rule_test:
  - {alertname: OarlockQueueBacklog, eval_time: 10m}
  - alertname: OarlockQueueBacklog
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: warning, controller: a}
      exp_annotations: {summary: "a is not keeping up"}
