"""Data sets, folds, the training loop, metrics and the run report."""
