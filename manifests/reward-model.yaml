# An episode scored by a model. On the local cluster, first run:
#   rollcage local up --model cross-encoder/ms-marco-MiniLM-L6-v2
apiVersion: rollcage.dev/v1alpha1
kind: GPUVerifierPool
metadata:
  name: ranker
spec:
  model: cross-encoder/ms-marco-MiniLM-L6-v2
  # With real GPUs, leave these two out.
  resources: {gpu: 0}
  allowCpu: true
---
apiVersion: rollcage.dev/v1alpha1
kind: EpisodeSandbox
metadata:
  name: ranked
spec:
  image: localhost/rollcage-busybox:dev
  command: [sh, -c, 'printf "Why is the sky blue? [SEP] Air scatters blue light." >/work/answer']
  reward:
    verifier: {pool: ranker, inputFile: /work/answer}
