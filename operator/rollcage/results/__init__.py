"""Episodes' verdicts, as records for people and programs."""
