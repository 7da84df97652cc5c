"""Pure decisions: what was observed goes in, what to do comes out. No I/O, and no clock."""
