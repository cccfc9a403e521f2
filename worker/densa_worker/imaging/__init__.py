"""From a DICOM file to the cropped breast that a network takes."""
