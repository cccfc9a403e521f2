"""The content items of a Structured Report (PS3.3 C.17.3).

Most of a report is codes that never change. They are encoded once, and pydicom then copies their
bytes, which makes a report several times faster to build.
"""

from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from pydicom.charset import convert_encodings, default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag

from densa.dicom.record import ImageRecord
from densa.dicom.values import item
from densa.reports.header import reference

CONTAINS, PROPERTIES, INFERRED = "CONTAINS", "HAS PROPERTIES", "INFERRED FROM"
MODIFIER, OBSERVATION, ACQUISITION = "HAS CONCEPT MOD", "HAS OBS CONTEXT", "HAS ACQ CONTEXT"
SELECTED = "SELECTED FROM"
_FIXED = ("RelationshipType", "ValueType", "ContinuityOfContent")


class Code(NamedTuple):
    """All in ASCII, which every character set of a report can hold."""

    value: str
    scheme: str
    meaning: str


def container(relation: str | None, name: Code, *children: Dataset) -> Dataset:
    return content_item(relation, "CONTAINER", name, children, ContinuityOfContent="SEPARATE")


def coded(relation: str, name: Code, value: Code, *children: Dataset) -> Dataset:
    return content_item(relation, "CODE", name, children, ConceptCodeSequence=value)


def text(relation: str, name: Code, value: str) -> Dataset:
    return content_item(relation, "TEXT", name, TextValue=str(value))


def number(relation: str, name: Code, value: float, unit: Code, *children: Dataset) -> Dataset:
    exact = {"FloatingPointValue": value} if isinstance(value, float) else {}
    measured = _dataset(NumericValue=str(value), MeasurementUnitsCodeSequence=unit, **exact)
    return content_item(relation, "NUM", name, children, MeasuredValueSequence=[measured])


def image(relation: str, name: Code | None, record: ImageRecord, *children: Dataset) -> Dataset:
    cited = [keep_encoded(reference(record))]
    return content_item(relation, "IMAGE", name, children, ReferencedSOPSequence=cited)


def with_template(content: Dataset, identifier: str) -> Dataset:
    content.ContentTemplateSequence = [item(MappingResource="DCMR", TemplateIdentifier=identifier)]
    return content


def content_item(
    relation: str | None,
    kind: str,
    name: Code | None,
    children: Sequence[Dataset] = (),
    **value: Any,
) -> Dataset:
    optional = {
        "RelationshipType": relation,
        "ConceptNameCodeSequence": name,
        "ContentSequence": list(children),
    }
    given = {keyword: one for keyword, one in optional.items() if one}
    return _dataset(ValueType=kind, **value, **given)


def keep_encoded(dataset: Dataset) -> Dataset:
    """Say that it is in Explicit VR Little Endian already. pydicom would otherwise decode all
    that it holds, to look for attributes whose VR is ambiguous. A document has none."""
    stated = dataset.get("SpecificCharacterSet")
    encoding = convert_encodings(stated) if stated else default_encoding
    dataset.set_original_encoding(False, True, encoding)
    return dataset


def _dataset(**attributes: Any) -> Dataset:
    elements = [
        _encoded(keyword, value)
        if keyword in _FIXED or isinstance(value, Code)
        else _element(keyword, value)
        for keyword, value in attributes.items()
    ]
    return keep_encoded(Dataset({element.tag: element for element in elements}))


def _element(keyword: str, value: object) -> DataElement:
    tag = Tag(keyword)
    return DataElement(tag, dictionary_VR(tag), value)


@cache
def _encoded(keyword: str, value: Code | str) -> RawDataElement | DataElement:
    content: object = value
    if isinstance(value, Code):
        content = [
            item(
                CodeValue=value.value,
                CodingSchemeDesignator=value.scheme,
                CodeMeaning=value.meaning,
            )
        ]
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = False, True
    write_data_element(stream, _element(keyword, content))
    return next(data_element_generator(BytesIO(stream.getvalue()), False, True))
