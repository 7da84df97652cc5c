# Objects as version 0.1.0 stored them on the local cluster. Never edit: add a file for a release.
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata: {name: driven}
spec:
  budgetSeconds: 600
  failureReward: 0
  image: localhost/rollcage-busybox:dev
  maxRestarts: 3
  onBudgetExceeded: Exclude
  resources: {gpu: 0}
  reward:
    verifier: {format: Text, inputFile: /work/answer, pool: ranker, waitSeconds: 300}
  rollout: 0
  runtimeClassName: runc
  seed: 0
  startTimeoutSeconds: 300
status:
  attempts:
  - {address: 10.88.0.3, createdAt: '2026-12-25T10:52:51Z', endedAt: '2026-12-25T11:03:02.622120Z', imageDigest: 'sha256:d618b4f908d998001e1007471c353400ca4fa8f3dbcd2bddfa59be1f4aa504b9',
    message: the policy was stopped after its budget of 600 s, node: node1, nonce: 3b172da3c0cafba747d03f21,
    outcome: BudgetExceeded, overBudget: true, pod: driven-a0, podUid: 2bb39d2f-9156-495c-968c-ce3a5a1d0ec3,
    policyEndedAt: '2026-12-25T11:03:02.622120Z', startedAt: '2026-12-25T10:53:02.545728Z'}
  conditions:
  - {lastTransitionTime: '2026-12-25T11:03:02Z', message: '', reason: Finished, status: 'False', type: Ready}
  - {lastTransitionTime: '2026-12-25T11:03:02Z', message: the policy was stopped after its budget of 600
      s, reason: BudgetExceeded, status: 'True', type: Complete}
  - {lastTransitionTime: '2026-12-25T11:03:02Z', message: '', reason: Stored, status: 'True', type: Stored}
  message: the policy was stopped after its budget of 600 s
  outcome: BudgetExceeded
  phase: Finished
  preemptions: 0
  replacements: 0
  restarts: 0
  trainable: false
---
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata: {name: restarted}
spec:
  budgetSeconds: 600
  command: [sleep, '3600']
  failureReward: 0
  image: localhost/rollcage-busybox:dev
  maxRestarts: 3
  onBudgetExceeded: Exclude
  resources: {gpu: 0}
  reward:
    command: ['true']
  rollout: 0
  runtimeClassName: runc
  seed: 0
  startTimeoutSeconds: 300
status:
  attempts:
  - {address: 10.88.0.5, createdAt: '2026-12-25T10:52:51Z', endedAt: '2026-12-25T11:04:48.081799Z', imageDigest: 'sha256:d618b4f908d998001e1007471c353400ca4fa8f3dbcd2bddfa59be1f4aa504b9',
    message: the pod was deleted, node: node1, nonce: bb827583c8dfe3a1c505a5e2, outcome: Disrupted, pod: spares-4d89f315,
    podUid: b4611c84-4d2d-4e55-b616-88125c1576ed, pool: spares, reason: PodDeleted, startedAt: '2026-12-25T11:04:10.821898Z'}
  - {pod: restarted-a1}
  conditions:
  - {lastTransitionTime: '2026-12-25T11:04:48Z', message: 'PodDeleted: the pod was deleted', reason: Restarting,
    status: 'False', type: Ready}
  - {lastTransitionTime: '2026-12-25T11:04:10Z', message: '', reason: Pending, status: 'False', type: Complete}
  message: 'PodDeleted: the pod was deleted'
  phase: Pending
  preemptions: 1
  reason: Restarting
  replacements: 0
  restarts: 1
---
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata:
  annotations: {rollcage.dev/results: step/20261225105250-ec4d974e-d90d-4809-b9fa-7cdd2b497141, rollcage.dev/run: my-run,
    rollcage.dev/step: '12'}
  labels: {rollcage.dev/batch: step, rollcage.dev/episode: step-ec4d97-0-0, rollcage.dev/index: '0'}
  name: step-ec4d97-0-0
spec:
  budgetSeconds: 600
  command: [sh, -c, 'echo 1 >/work/answer; [ "$ROLLCAGE_ATTEMPT" != 0 ] || sleep 3600']
  env: {DIFFICULTY: easy}
  failureReward: -1
  files: {/work/prompt: text}
  image: localhost/rollcage-busybox:dev
  maxRestarts: 2
  onBudgetExceeded: Score
  podTemplate:
    metadata:
      labels: {team: a}
  resources: {cpu: 50m, disk: 1Gi, gpu: 0, memory: 128Mi}
  reward:
    command: [cmp, /work/answer, /tests/expected]
    files:
      /tests/expected: {base64: MQo=, mode: 420}
    fresh:
      carry: [/work/answer]
  rollout: 0
  runtimeClassName: runc
  seed: 1364421603
  startTimeoutSeconds: 300
  taskId: Task/0 é
status:
  attempts:
  - {address: 10.88.0.4, createdAt: '2026-12-25T10:52:51Z', endedAt: '2026-12-25T11:03:08.023996Z', imageDigest: 'sha256:d618b4f908d998001e1007471c353400ca4fa8f3dbcd2bddfa59be1f4aa504b9',
    message: the policy was stopped after its budget of 600 s, node: node1, nonce: a563aff57c162fcc5688f553,
    outcome: BudgetExceeded, overBudget: true, pod: step-ec4d97-0-0-a0, podUid: b9011435-957b-4863-bda9-a12b305ec21e,
    policyEndedAt: '2026-12-25T11:03:02.577802Z', startedAt: '2026-12-25T10:53:02.468897Z', submissionStored: true}
  conditions:
  - {lastTransitionTime: '2026-12-25T11:03:08Z', message: '', reason: Finished, status: 'False', type: Ready}
  - {lastTransitionTime: '2026-12-25T11:03:08Z', message: the policy was stopped after its budget of 600
      s, reason: BudgetExceeded, status: 'True', type: Complete}
  message: the policy was stopped after its budget of 600 s
  outcome: BudgetExceeded
  phase: Finished
  preemptions: 0
  replacements: 0
  restarts: 0
  reward: 1
  trainable: true
---
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata:
  annotations: {rollcage.dev/results: step/20261225105250-ec4d974e-d90d-4809-b9fa-7cdd2b497141, rollcage.dev/run: my-run,
    rollcage.dev/step: '12'}
  labels: {rollcage.dev/batch: step, rollcage.dev/episode: step-ec4d97-1-0, rollcage.dev/index: '1'}
  name: step-ec4d97-1-0
spec:
  budgetSeconds: 600
  command: [sh, -c, 'echo 1 >/work/answer; [ "$ROLLCAGE_ATTEMPT" != 0 ] || sleep 3600']
  failureReward: -1
  image: localhost/rollcage-busybox:dev
  maxRestarts: 2
  onBudgetExceeded: Score
  podTemplate:
    metadata:
      labels: {team: a}
  resources: {cpu: 50m, disk: 1Gi, gpu: 0, memory: 128Mi}
  reward:
    command: [cmp, /work/answer, /tests/expected]
    files:
      /tests/expected: {base64: MQo=, mode: 420}
    fresh:
      carry: [/work/answer]
  rollout: 0
  runtimeClassName: runc
  seed: 1719389895
  setup: [sh, -c, exit 3]
  startTimeoutSeconds: 300
  taskId: '1'
status:
  attempts:
  - {address: 10.89.0.4, createdAt: '2026-12-25T10:52:51Z', endedAt: '2026-12-25T10:52:58.145044Z', imageDigest: 'sha256:d618b4f908d998001e1007471c353400ca4fa8f3dbcd2bddfa59be1f4aa504b9',
    message: setup failed (exit status 3), node: node2, nonce: 8dbb29ccd1e186a4402bd632, outcome: StartFailed,
    pod: step-ec4d97-1-0-a0, podUid: 5fee75b9-d1cb-497a-9310-e484bad237d4, reason: SetupFailed}
  conditions:
  - {lastTransitionTime: '2026-12-25T10:52:58Z', message: '', reason: Finished, status: 'False', type: Ready}
  - {lastTransitionTime: '2026-12-25T10:52:58Z', message: setup failed (exit status 3), reason: StartFailed,
    status: 'True', type: Complete}
  message: setup failed (exit status 3)
  outcome: StartFailed
  phase: Finished
  preemptions: 0
  reason: SetupFailed
  replacements: 0
  restarts: 0
  trainable: false
---
apiVersion: rollcage.dev/v1alpha1
kind: GPUVerifierPool
metadata: {name: kernels}
spec:
  allowCpu: false
  autoscale: true
  engine: transformers
  idleSeconds: 300
  image: localhost/rollcage-busybox:dev
  jobTimeoutSeconds: 60
  maxReplicas: 2
  minReplicas: 0
  mode: Exclusive
  replicas: 0
  requestsPerReplica: 32
  resources: {gpu: 1}
status:
  conditions:
  - {lastTransitionTime: '2026-12-25T10:52:51Z', message: '', reason: Idle, status: 'True', type: Ready}
  counted: []
  gpus: []
  preemptions: 0
  quarantined: 0
  queued: 0
  readyReplicas: 0
  replicas: 0
  restarts: 0
---
apiVersion: rollcage.dev/v1alpha1
kind: GPUVerifierPool
metadata: {name: ranker}
spec:
  allowCpu: true
  autoscale: true
  engine: transformers
  idleSeconds: 300
  jobTimeoutSeconds: 60
  minReplicas: 1
  mode: Model
  model: cross-encoder/ms-marco-MiniLM-L6-v2
  replicas: 0
  requestsPerReplica: 32
  resources: {gpu: 0}
status:
  conditions:
  - {lastTransitionTime: '2026-12-25T10:52:51Z', message: '', reason: NoneReported, status: 'False', type: GpuMetrics}
  - {lastTransitionTime: '2026-12-25T10:52:51Z', message: 'Back-off pulling image "localhost/rollcage-verifier:dev":
      ErrImagePull: failed to pull and unpack image "localhost/rollcage-verifier:dev": failed to resolve
      reference "localhost/rollcage-verifier:dev": failed to do request: Head "http://localhost/v2/rollcage-verifier/manifests/dev":
      dial tcp 127.0.0.1:80: connect: connection refused', reason: ImagePullBackOff, status: 'False',
    type: Ready}
  counted: []
  endpoint: http://ranker-verifier.install-freeze.svc:8000
  gpus: []
  preemptions: 0
  quarantined: 0
  queued: 0
  readyReplicas: 0
  replicas: 1
  restarts: 0
  selector: rollcage.dev/role=verifier,rollcage.dev/pool=ranker
---
apiVersion: rollcage.dev/v1alpha1
kind: RolloutBatch
metadata: {name: step}
spec:
  hold: false
  parallelism: 2
  rolloutsPerTask: 1
  run: my-run
  seed: 1
  step: 12
  tasks:
  - env: {DIFFICULTY: easy}
    files: {/work/prompt: text}
    id: Task/0 é
  - id: '1'
    setup: [sh, -c, exit 3]
  template:
    budgetSeconds: 600
    command: [sh, -c, 'echo 1 >/work/answer; [ "$ROLLCAGE_ATTEMPT" != 0 ] || sleep 3600']
    failureReward: -1
    image: localhost/rollcage-busybox:dev
    maxRestarts: 2
    onBudgetExceeded: Score
    podTemplate:
      metadata:
        labels: {team: a}
    resources: {cpu: 50m, disk: 1Gi, gpu: 0, memory: 128Mi}
    reward:
      command: [cmp, /work/answer, /tests/expected]
      files:
        /tests/expected: {base64: MQo=, mode: 420}
      fresh:
        carry: [/work/answer]
    runtimeClassName: runc
    startTimeoutSeconds: 300
  ttlSecondsAfterFinished: 3600
status:
  conditions:
  - {lastTransitionTime: '2026-12-25T11:03:08Z', message: '1 BudgetExceeded, 1 StartFailed', reason: Finished,
    status: 'True', type: Complete}
  - {lastTransitionTime: '2026-12-25T11:03:08Z', message: '', reason: Stored, status: 'True', type: Stored}
  created: 2
  episodes: 2
  finished: 2
  finishedAt: '2026-12-25T11:03:08.225026Z'
  meanReward: 1
  outcomes: {BudgetExceeded: 1, StartFailed: 1}
  phase: Finished
  preemptions: 0
  ready: 0
  restarts: 0
  rewarded: 1
  trainable: 1
---
apiVersion: rollcage.dev/v1alpha1
kind: SandboxPool
metadata: {name: spares}
spec:
  maxStarting: 16
  replicas: 1
  template:
    budgetSeconds: 600
    failureReward: 0
    image: localhost/rollcage-busybox:dev
    maxRestarts: 3
    onBudgetExceeded: Exclude
    resources: {gpu: 0}
    runtimeClassName: runc
    startTimeoutSeconds: 300
status:
  claimed: 0
  conditions:
  - {lastTransitionTime: '2026-12-25T11:04:20Z', message: '', reason: Full, status: 'True', type: Ready}
  ready: 1
  replicas: 1
