"""What a site can set in the HL7 messages to one destination."""

from typing import Annotated, Literal

from pydantic import Field

from densa.frozen import Frozen

Components = Annotated[str, Field(pattern=r"^[^\x00-\x1f|~\\&]*$", max_length=250)]
"""A field as HL7 writes it, with `^` between its components."""


class Observations(Frozen):
    """OBX-3 of each observation. An empty one is not sent."""

    category: Annotated[Components, Field(min_length=1)] = "89180-4^Breast density^LN"
    right: Components = "RIGHT^Density of the right breast^99DENSA"
    left: Components = "LEFT^Density of the left breast^99DENSA"
    dense: Components = "DENSE^Breasts are dense^99DENSA"
    sentence: Components = "MQSA^Density statement^99DENSA"
    prior: Components = "PRIOR^Earlier density^99DENSA"
    notes: Components = "NOTES^Notes^99DENSA"
    model: Components = "MODEL^Model^99DENSA"
    study_uid: Components = "113014^DICOM Study^DCM"


class Hl7(Frozen):
    sending_application: Components = "DENSA"
    sending_facility: Components = ""
    receiving_application: Components = ""
    receiving_facility: Components = ""
    processing_id: Literal["P", "T", "D"] = "P"
    service: Components = "DENSITY^Automated breast density^99DENSA"
    """OBR-4."""
    observations: Observations = Observations()
