"""The client of the agent that runs in each sandbox, and the tokens that it needs."""
