"""Rejection notes: the Key Object Selections by which IHE IOCM takes images back."""

from pydicom.dataset import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage

from densa.dicom.values import items, text

FOR_QUALITY = "113001"
FOR_PATIENT_SAFETY = "113037"
# 113039, Data Retention Policy Expired, frees an archive's disk and says nothing of the images.
TITLES = {
    FOR_QUALITY: "Rejected for Quality Reasons",
    FOR_PATIENT_SAFETY: "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
}


def rejected_uids(dataset: Dataset) -> tuple[str, ...]:
    """The SOP Instance UIDs that this object rejects; none unless it is a rejection note."""
    if text(dataset, "SOPClassUID") != KeyObjectSelectionDocumentStorage:
        return ()
    titles = items(dataset, "ConceptNameCodeSequence")
    if not any(text(title, "CodeValue") in TITLES for title in titles):
        return ()
    # The standard lists each object in both places, and some senders fill only one.
    holders = items(dataset, "ContentSequence")
    for study in items(dataset, "CurrentRequestedProcedureEvidenceSequence"):
        holders += items(study, "ReferencedSeriesSequence")
    uids = {
        text(reference, "ReferencedSOPInstanceUID")
        for holder in holders
        for reference in items(holder, "ReferencedSOPSequence")
    }
    return tuple(sorted(uids - {""}))
