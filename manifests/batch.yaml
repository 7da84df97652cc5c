# Two tasks, two rollouts each. The policy stands in for an agent: it guesses its rollout's number.
apiVersion: rollcage.dev/v1alpha1
kind: RolloutBatch
metadata:
  name: guess
spec:
  rolloutsPerTask: 2
  tasks:
    - id: zero
      reward:
        files: {/tests/expected: "0"}
    - id: one
      reward:
        files: {/tests/expected: "1"}
  template:
    image: localhost/rollcage-busybox:dev
    command: [sh, -c, 'printf %s "$ROLLCAGE_ROLLOUT" >/work/answer']
    budgetSeconds: 60
    reward:
      command: [cmp, /work/answer, /tests/expected]
