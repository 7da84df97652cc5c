"""The long work of an attempt: setup, the policy and scoring. It runs beside the reconciles."""
