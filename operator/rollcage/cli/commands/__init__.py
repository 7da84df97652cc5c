"""The commands and their options. Each imports what it needs on use, so that --help is quick."""
