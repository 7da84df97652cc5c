# A simulator that needs a GPU for its whole episode. This has not been run on a GPU: see
# docs/admin/gpus.md.
apiVersion: rollcage.dev/v1alpha1
kind: RolloutBatch
metadata:
  name: particles
spec:
  rolloutsPerTask: 4
  parallelism: 2 # as many as there are GPUs
  tasks: [{id: settle}]
  template:
    image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
    resources: {gpu: 1, memory: 8Gi}
    startTimeoutSeconds: 900
    # A GPU that does not work is then StartFailed, and not a reward of 0.
    setup: [python, -c, "import torch; torch.ones(1, device='cuda')"]
    files:
      /work/simulate.py: |
        import os, torch
        torch.manual_seed(int(os.environ["ROLLCAGE_SEED"]))
        damping = 0.1 * int(os.environ["ROLLCAGE_ROLLOUT"])  # a stand-in for a policy's action
        place, speed = torch.randn(2, 1_000_000, device="cuda")
        for _ in range(1000):
            speed -= 0.01 * (place + damping * speed)
            place += 0.01 * speed
        print(-place.square().mean().item(), file=open("/work/score", "w"))
    command: [python, /work/simulate.py]
    reward:
      command: [sh, -c, cp /work/score $ROLLCAGE_REWARD_FILE]
      range: [-10, 0]
