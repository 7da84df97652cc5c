"""Verifier pools and warm pools: how many pods each should have, and which."""
