"""Kubernetes and the agent, in memory. The real operator and the real gateway run against them.

Private: users' tests go through `rollcage.testing`.
"""
