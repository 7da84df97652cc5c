"""The commands that check a cluster, or start one on this machine."""
