"""Reading DICOM headers, and the rules that say what an object is."""
