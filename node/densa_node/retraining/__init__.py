"""The node's models, and the jobs that make new ones."""
