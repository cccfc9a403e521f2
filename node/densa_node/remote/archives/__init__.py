"""Find mammography studies in an archive and fetch them, over DIMSE or DICOMweb."""
