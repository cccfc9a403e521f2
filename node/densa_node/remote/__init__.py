"""The peers that the node sends to and pulls from."""
