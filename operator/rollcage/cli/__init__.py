"""The `rollcage` command."""
