"""The HTTP side: DICOMweb, the admin API, and the routes that workers use."""
