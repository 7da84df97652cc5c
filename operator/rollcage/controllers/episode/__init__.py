"""The EpisodeSandbox controller. Start at controller.py."""
