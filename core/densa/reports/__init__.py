"""The DICOM objects that carry an assessment back to the PACS."""
