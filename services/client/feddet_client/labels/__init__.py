"""Where the boxes that a site trains on come from."""
