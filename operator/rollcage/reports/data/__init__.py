"""Reads a run: its batches, their episodes, and what its trainer logged."""
