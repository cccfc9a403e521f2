"""STOW-RS, QIDO-RS and WADO-RS."""
