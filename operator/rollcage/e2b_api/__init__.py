"""E2B's API, translated into episodes and their agents' routes. See docs/guides/e2b.md."""
