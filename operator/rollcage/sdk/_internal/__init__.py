"""What the SDK's classes share, and users never see."""
