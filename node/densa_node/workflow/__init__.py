"""A study's way from its first image to its last report."""
