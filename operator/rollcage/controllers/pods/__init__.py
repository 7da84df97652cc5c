"""Creates sandbox pods, or claims warm ones, for the controllers that need them."""
