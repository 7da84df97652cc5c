"""The operator. One module a resource: observe, ask rules/, write."""
