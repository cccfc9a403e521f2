"""Drawn exams, in any shape that a test needs."""

import copy
import re
from functools import cache
from io import BytesIO

import highdicom
import imagecodecs
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.sr.coding import Code

from densa.dicom.values import item
from densa.grading.terms import SLOTS, Side, View
from densa_node.demo.run import summary_of
from densa_node.demo.synthetic import draw_breast, mammogram

FATTY, DENSE = 0.08, 0.95
SMALL = 384, 312
TINY_BACKBONE = "test_resnet.r160_in1k"
TINY = (f"network.backbone={TINY_BACKBONE}", "preprocessing.height=64", "preprocessing.width=48")


@cache
def pixels(side="L", view="CC", density=DENSE, seed=0, shape=SMALL):
    return draw_breast(Side(side), View(view), density, seed, shape)


def image(side="L", view="CC", density=DENSE, seed=0, shape=SMALL, **attributes):
    """An attribute given as None is removed."""
    attributes.setdefault("StudyInstanceUID", uid.generate_uid())
    present = {key: copy.deepcopy(v) for key, v in attributes.items() if v is not None}
    dataset = mammogram(pixels(side, view, density, seed, shape), Side(side), View(view), **present)
    for keyword in attributes.keys() - present.keys():
        dataset.pop(keyword, None)
    return dataset


def exam(density=DENSE, **attributes):
    """R CC, R MLO, L CC, L MLO."""
    attributes.setdefault("StudyInstanceUID", uid.generate_uid())
    return [image(side, view, density, **attributes) for side, view in SLOTS]


def code(value, scheme="SCT", **more):
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning="x", **more)


def modified(modifier, view="399162004"):
    return [code(view, ViewModifierCodeSequence=[code(modifier)])]


def encoded(dataset):
    dataset.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


def save(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{uid.generate_uid()}.dcm" for _ in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        path.write_bytes(encoded(dataset))
    return paths


def with_frame(dataset, syntax, frame):
    dataset.PixelData = encapsulate([frame])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def wavelet(dataset, syntax=uid.JPEG2000Lossless):
    array = dataset.pixel_array
    if syntax in (uid.JPEG2000Lossless, uid.JPEG2000):
        options = {"codecformat": "j2k", "bitspersample": dataset.BitsStored}
        frame = imagecodecs.jpeg2k_encode(array, reversible=True, **options)
    else:
        frame = imagecodecs.htj2k_encode(array, reversible=True)
    return with_frame(dataset, syntax, frame)


def cited(report):
    return {
        reference.ReferencedSOPInstanceUID
        for study in report.CurrentRequestedProcedureEvidenceSequence
        for series in study.ReferencedSeriesSequence
        for reference in series.ReferencedSOPSequence
    }


def uids(datasets):
    return {dataset.SOPInstanceUID for dataset in datasets}


def lopsided(**attributes):
    """A fatty right and a dense left breast, so that a lost side shows in the category."""
    attributes.setdefault("StudyInstanceUID", uid.generate_uid())
    return exam(FATTY, **attributes)[:2] + exam(DENSE, **attributes)[2:]


def changed(datasets, **attributes):
    """Copies under the same UIDs, with these attributes set, or removed if given as None."""
    copies = copy.deepcopy(list(datasets))
    for dataset in copies:
        for keyword, value in attributes.items():
            dataset.pop(keyword, None)
            if value is not None:
                setattr(dataset, keyword, value)
    return copies


def rejection_note(datasets, title="113001", **attributes):
    """A Key Object Selection, as highdicom builds it, in the study of these images."""
    name = Code(title, "DCM", "Rejected")
    note = highdicom.ko.KeyObjectSelectionDocument(
        list(datasets),
        highdicom.ko.KeyObjectSelection(name, list(datasets)),
        uid.generate_uid(),
        1,
        uid.generate_uid(),
        1,
        manufacturer="Archive",
    )
    note.update(item(**attributes))
    return note


def stated(report):
    """The category that a TID 1500 report gives, or None."""
    found = re.match(r"BI-RADS density (\w)", summary_of(report))
    return found and found[1]


def presentation_state(dataset):
    """An object of the same study that is no picture."""
    kind = uid.GrayscaleSoftcopyPresentationStateStorage
    fields = {"SOPClassUID": kind, "SOPInstanceUID": uid.generate_uid(), "Modality": "PR"}
    return changed([dataset], **fields, PixelData=None)[0]
