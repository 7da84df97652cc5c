"""Programs that the demos copy into sandboxes. They are read as text, never imported."""
