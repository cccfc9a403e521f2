"""What the node keeps on disk: the ledger and the spool."""
