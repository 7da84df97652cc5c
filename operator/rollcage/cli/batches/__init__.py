"""The commands that start batches and episodes, or act on running ones."""
