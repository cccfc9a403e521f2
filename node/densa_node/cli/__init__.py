"""Commands that work on a data folder or talk to peers."""
