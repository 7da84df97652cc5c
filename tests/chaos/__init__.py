"""A seeded run that injects real faults, keeps its own record, and checks every status."""
