"""What a run did and cost, from its stored results."""
