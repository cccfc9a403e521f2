"""What the node and its workers say to each other."""
