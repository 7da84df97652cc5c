# A batch to try task files with. Each file beside it holds the same four, which replace its one:
#
#   rollcage run manifests/tasks/arithmetic.yaml --tasks manifests/tasks/sums.csv \
#     --map files./work/question=question --map reward.files./tests/answer=answer
#
# The policy stands in for an agent. It has only whole numbers, so it gets the last task wrong.
apiVersion: rollcage.dev/v1alpha1
kind: RolloutBatch
metadata:
  generateName: arithmetic-
spec:
  ttlSecondsAfterFinished: 3600
  tasks:
    - id: warm-up
      files: {/work/question: 1 + 1}
      reward:
        files: {/tests/answer: "2"}
  template:
    image: localhost/rollcage-busybox:dev
    command: [sh, -c, 'printf %s "$(($(cat /work/question)))" >/work/answer']
    budgetSeconds: 60
    reward:
      command: [cmp, /work/answer, /tests/answer]
