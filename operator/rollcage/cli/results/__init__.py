"""The commands that read what episodes produced."""
