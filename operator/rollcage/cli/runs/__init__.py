"""The commands about a whole training run: its plan before, and its report after."""
