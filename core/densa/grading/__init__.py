"""From images to a category: the terms, which images count, and the result."""
