"""What `rollcage check` runs, and what it concludes about each task."""
