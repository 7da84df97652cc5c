"""Measures what pods use. It decides nothing: the figures go into others' status writes."""
