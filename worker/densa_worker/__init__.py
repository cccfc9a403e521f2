"""Decoding, preprocessing, networks, model folders, and the job that uses them."""
