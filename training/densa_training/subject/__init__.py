"""Training the network that tells a gradable mammogram from other pictures."""
