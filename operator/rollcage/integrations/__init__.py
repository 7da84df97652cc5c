"""Thin adapters between RL frameworks and the SDK."""
