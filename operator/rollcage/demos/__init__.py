"""The examples that `rollcage demo` runs."""
