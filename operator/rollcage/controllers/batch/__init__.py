"""The RolloutBatch controller, with its spend limits and image pulls."""
