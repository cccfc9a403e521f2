"""The node: DIMSE and DICOMweb edges, spool, ledger, study assembly, outbox and console."""
