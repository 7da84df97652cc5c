"""What pods used, what that cost, and whether a spend limit has been reached."""
