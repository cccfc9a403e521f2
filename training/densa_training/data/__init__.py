"""Labelled images: the data sets, their cache, and cases in folds."""
