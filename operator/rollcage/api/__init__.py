"""Pydantic models of the resources: the one source of the CRDs. No I/O."""
