"""Runs a trainer against Rollcage with no cluster."""
