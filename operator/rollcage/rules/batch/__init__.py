"""One batch: which episodes to create, its totals, and when a group is complete."""
