"""Copies finished episodes and batches to the results store."""
