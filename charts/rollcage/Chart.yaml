apiVersion: v2
name: rollcage
description: A Kubernetes operator that runs sandboxed RL rollouts for LLM agents
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [reinforcement-learning, sandbox, gvisor]
annotations:
  artifacthub.io/license: Apache-2.0
