"""The way to sandboxes, verifier pools and results, for clients that cannot reach pod IPs."""
