"""Fitting a network to a recipe."""
