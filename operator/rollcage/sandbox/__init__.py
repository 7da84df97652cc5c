"""The client of the agent that runs in each sandbox."""
