"""`rollcage plan`: what a training run will need and cost, before it runs."""
