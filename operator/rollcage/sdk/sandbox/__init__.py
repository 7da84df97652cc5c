"""One sandbox, as a trainer uses it: commands, files, shells, ports and checkpoints."""
