"""A rejection note for a superseded report: a Key Object Selection after TID 2010 and IHE IOCM."""

from pydicom.dataset import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage, SecondaryCaptureImageStorage

from densa.dicom.record import ImageRecord
from densa.dicom.rejection import TITLES
from densa.protocol.work import IssuedReport
from densa.reports.content import CONTAINS, Code, container, content_item, with_template
from densa.reports.header import REJECTION_NOTE, SERIES, by_study, now_at, place_in_study, reference


def build(target: IssuedReport, source: ImageRecord, title: str) -> Dataset:
    """`title` is the DCM code of the reason, and `source` gives the patient."""
    is_picture = target.sop_class_uid == SecondaryCaptureImageStorage
    kind = "IMAGE" if is_picture else "COMPOSITE"
    selected = content_item(CONTAINS, kind, None, ReferencedSOPSequence=[reference(target)])
    note = with_template(container(None, Code(title, "DCM", TITLES[title]), selected), "2010")
    note.SOPClassUID = KeyObjectSelectionDocumentStorage
    note.CurrentRequestedProcedureEvidenceSequence = by_study([target])
    note.ReferencedPerformedProcedureStepSequence = []
    source = source.model_copy(update={"study_uid": target.study_uid})
    place_in_study(note, source, SERIES[REJECTION_NOTE], now_at(source))
    return note
