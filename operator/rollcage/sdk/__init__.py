"""What a trainer calls. It is written once, async; `blocking` runs that on a thread."""
