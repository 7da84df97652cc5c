"""The parts of a sandbox's spec, which episodes, batches and warm pools share."""
