"""The listener for C-ECHO and C-STORE."""
