"""`rollcage doctor`: can this cluster run episodes, and contain them?"""
