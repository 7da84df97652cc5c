"""What every controller runs on: watches, caches, Events, metrics and namespaces' secrets."""
