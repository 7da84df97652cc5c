"""Works out the figures and the advice of a report."""
