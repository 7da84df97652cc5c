"""Many sandboxes at once: steps, streams and runs."""
