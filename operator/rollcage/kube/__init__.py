"""The API client, cache, work queue and lease. Objects are plain JSON."""
