"""Sandbox pods: how they are built, why one has not started, and whose fault its end was."""
