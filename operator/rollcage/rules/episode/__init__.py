"""One episode: its state machine, and what each way of ending is worth to a trainer."""
