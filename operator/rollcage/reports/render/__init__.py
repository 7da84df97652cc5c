"""Turns a report into tables and an HTML page."""
