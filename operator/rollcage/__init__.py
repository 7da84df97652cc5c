"""Sandboxed RL rollouts for LLM agents, on Kubernetes."""

__version__ = "0.1.0"
