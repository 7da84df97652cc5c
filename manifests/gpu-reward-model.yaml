# A reward model for real use. It needs a GPU with 24 GB, and has not been run: see docs/admin/gpus.md.
apiVersion: rollcage.dev/v1alpha1
kind: GPUVerifierPool
metadata:
  name: preferences
spec:
  # A general-purpose preference model. It takes a conversation with no system prompt.
  model: Skywork/Skywork-Reward-V2-Qwen3-8B
  resources: {gpu: 1, memory: 32Gi}
  minReplicas: 0
  maxReplicas: 4
---
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata:
  name: preferred
spec:
  image: busybox:1.37
  files:
    /tmp/chat.json: |
      [{"role": "user", "content": "Share 9 apples among 3 children."},
       {"role": "assistant", "content": "Each child gets 3."}]
  command: ["true"] # a real policy writes the file
  reward:
    verifier:
      pool: preferences
      inputFile: /tmp/chat.json
      format: Messages
      waitSeconds: 1800 # the first replica downloads the model
