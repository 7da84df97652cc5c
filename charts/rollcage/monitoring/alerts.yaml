# A Prometheus rule file. `monitoring.alerts` installs it as a PrometheusRule.
groups:
  - name: rollcage-operator
    rules:
      - alert: RollcageNoLeader
        expr: absent(rollcage_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Rollcage operator leads.
          description: No episode starts or gets a verdict. Run `rollcage doctor`.
      - alert: RollcageReconcilesFailing
        expr: sum by (queue) (rate(rollcage_reconcile_errors_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing on {{ $labels.queue }}.
          description: It retries them. The leader's log says why they fail.
      - alert: RollcageOperatorBehind
        expr: sum by (queue) (rollcage_queue_depth) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.queue }} wait for the operator."
          description: Check its CPU, and whether the API server throttles it.
      - alert: RollcageResultsNotStored
        # Some are always on their way in a busy cluster, so this asks that their number never falls.
        expr: rollcage_unstored_results > 0 and resets(rollcage_unstored_results[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Results wait for the store.
          description: Check the gateway's log, and its volume or bucket.
  - name: rollcage-episodes
    rules:
      - alert: RollcageEpisodesLost
        expr: |-
          sum by (namespace) (rate(rollcage_episodes_total{outcome=~"Disrupted|StartFailed|ScoringFailed"}[15m]))
            / sum by (namespace) (rate(rollcage_episodes_total[15m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the episodes in {{ $labels.namespace }} are lost to the cluster."
          description: They have no reward. `rollcage results BATCH` gives the reasons.
      - alert: RollcageEpisodesOverBudget
        expr: |-
          sum by (namespace) (rate(rollcage_episodes_total{outcome="BudgetExceeded"}[30m]))
            / sum by (namespace) (rate(rollcage_episodes_total[30m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the episodes in {{ $labels.namespace }} run over their budget."
          description: The policy may be avoiding its score. Check budgetSeconds and onBudgetExceeded.
      - alert: RollcageManyPreemptions
        expr: |-
          sum by (namespace) (rate(rollcage_preemptions_total[30m]))
            / sum by (namespace) (rate(rollcage_episode_start_seconds_count[30m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cluster takes away {{ $value | humanizePercentage }} of the sandboxes in {{ $labels.namespace }}.
          description: Each loses its work since its last checkpoint, or all of it. Check priorities, autoscalers and spot nodes.
      - alert: RollcageEpisodesNotStarting
        expr: |-
          sum by (namespace) (rollcage_active_episodes{phase="Pending"}) > 0
            unless sum by (namespace) (rate(rollcage_episode_start_seconds_count[15m])) > 0
            unless sum by (namespace) (rate(rollcage_episodes_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Episodes wait in {{ $labels.namespace }}, and none starts or ends.
          description: "`kubectl get episodesandboxes` says what they wait for."
      - alert: RollcageSpendLimitReached
        # A counter first appears with the value 1, which increase() does not see.
        expr: |-
          sum by (namespace, scope) (
            increase(rollcage_spend_limits_reached_total[15m]) > 0
              or (rollcage_spend_limits_reached_total unless rollcage_spend_limits_reached_total offset 15m)
          )
        labels: {severity: info}
        annotations:
          summary: A {{ $labels.scope }} in {{ $labels.namespace }} has reached its spend limit.
          description: Nothing more starts under it. Finished results are kept.
  - name: rollcage-verifiers
    rules:
      - alert: RollcageVerifierFailing
        expr: |-
          sum by (namespace, pool) (rate(rollcage_verifier_requests_total{code=~"5.."}[10m]))
            / sum by (namespace, pool) (rate(rollcage_verifier_requests_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.namespace }}/{{ $labels.pool }} fails {{ $value | humanizePercentage }} of its requests.
          description: With 503 its queue is full, so raise maxReplicas. With 500, read its log.
      - alert: RollcageGpuUnhealthy
        expr: min by (uuid, node) (rollcage_gpu_healthy) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The GPU {{ $labels.uuid }} on {{ $labels.node }} is unhealthy.
          description: It is lost, needs a reset, or has had memory errors. Drain the node.
      - alert: RollcageGpuIdleInSandbox
        expr: |-
          max by (uuid, node) (max_over_time(rollcage_gpu_utilization_percent[5m])) < 5
            and on (uuid) rollcage_gpu_assignment
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Sandboxes hold the GPU {{ $labels.uuid }} on {{ $labels.node }}, and leave it idle.
          description: "`rollcage plan` compares that with CPU sandboxes and a shared pool."
