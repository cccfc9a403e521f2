"""A picture of the result, as a Secondary Capture, for viewers that show no SR.

It is colour, of modality OT, and has no side or view, so no hanging protocol or router takes it
for a mammogram.
"""

import textwrap
from functools import cache
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from densa import NOTICE
from densa.grading.assessment import Grade, deciding
from densa.grading.terms import CATEGORIES, Side, View
from densa.reports import wording
from densa.reports.header import Subject, item, reference

SIZE = 1200, 1200
_MARGIN = 70  # viewers print their own text in the corners
_TILE = 250, 310
# Subdued, because it is seen in a dark room beside the images.
_TEXT, _FAINT, _LINE, _ACCENT, _CAUTION = "#dfe3e8", "#939ca8", "#2c333c", "#5aa9e6", "#e0b04b"


def build(subject: Subject) -> Dataset:
    picture = draw(subject)
    return item(
        SOPClassUID=SecondaryCaptureImageStorage,
        Modality="OT",
        ImageType=["DERIVED", "SECONDARY"],
        ConversionType="SYN",
        ImageLaterality="U",
        PatientOrientation="",
        BurnedInAnnotation="NO",
        ImageComments=" ".join(wording.summary(subject.assessment, bool(subject.predecessor))),
        SourceImageSequence=[reference(record) for record in subject.cited],
        Rows=picture.height,
        Columns=picture.width,
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=picture.tobytes(),
    )


def draw(subject: Subject) -> Image.Image:
    assessment, card = subject.assessment, _Card()
    card.write(260, 92, "BREAST DENSITY  -  BI-RADS 5th edition", 24, _FAINT)
    if assessment.breasts:
        grade = deciding(assessment.breasts)
        card.write(_MARGIN + 75, 195, grade.category, 170, _ACCENT, "mm")
        card.write(260, 130, wording.COMPOSITIONS[grade.category].meaning, 52)
        card.write(260, 200, wording.MQSA[grade.category], 23)
        if grade.borderline:
            card.write(260, 240, f"Borderline with {grade.borderline}", 28, _CAUTION)
        card.scale(_MARGIN, 310, SIZE[0] - 2 * _MARGIN, grade)
        for side, left in ((Side.RIGHT, _MARGIN), (Side.LEFT, SIZE[0] // 2 + 20)):
            _draw_breast(card, subject, side, left)
    else:
        card.write(260, 130, "Not assessed", 64, _CAUTION)
        card.paragraphs(230, [wording.headline(assessment)], 28, _TEXT)
    replaces = [wording.REPLACES] if subject.predecessor else []
    notes = " ".join([*assessment.notes, *replaces])
    card.paragraphs(925, [notes], 22 if len(notes) < 400 else 16, _CAUTION)
    card.paragraphs(1055, [NOTICE, f"Model {wording.model_version(assessment)}"], 20, _FAINT)
    return card.picture


def _draw_breast(card: "_Card", subject: Subject, side: Side, left: int) -> None:
    breast = subject.assessment.breasts.get(side)
    stated = wording.letter(breast.category, breast.borderline) if breast else "not assessed"
    card.write(left, 425, f"{side.word.capitalize()}: {stated}", 34)
    if breast:
        card.scale(left, 490, 2 * _TILE[0] + 10, breast)
    thumbnails = {image.record.slot: image.thumbnail for image in subject.used}
    for column, view in enumerate(View):
        x, y = left + column * (_TILE[0] + 10), 590
        if thumbnail := thumbnails.get((side, view)):
            tile = Image.open(BytesIO(thumbnail))
            tile.thumbnail(_TILE)
            card.picture.paste(
                tile, (x + (_TILE[0] - tile.width) // 2, y + (_TILE[1] - tile.height) // 2)
            )
        card.pen.rectangle((x, y, x + _TILE[0], y + _TILE[1]), outline=_LINE, width=2)
        label = f"{side} {view}" + ("" if (side, view) in thumbnails else " not used")
        card.pen.text((x + 10, y + 8), label, _TEXT, _font(20), stroke_width=2, stroke_fill="black")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class _Card:
    def __init__(self) -> None:
        self.picture = Image.new("RGB", SIZE)
        self.pen = ImageDraw.Draw(self.picture)

    def write(
        self, x: float, y: float, words: str, size: int, colour: str = _TEXT, anchor: str = "la"
    ) -> None:
        self.pen.text((x, y), words, colour, _font(size), anchor)

    def paragraphs(self, y: int, paragraphs: list[str], size: int, colour: str) -> None:
        width = int((SIZE[0] - 2 * _MARGIN) / (0.5 * size))
        lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width)]
        for number, line in enumerate(lines):
            self.write(_MARGIN, y + number * size * 1.3, line, size, colour)

    def scale(self, left: int, top: int, width: int, grade: Grade) -> None:
        """Four boxes with each category's probability, and a pointer at the score."""
        step = width / len(CATEGORIES)
        for category, probability in zip(CATEGORIES, grade.probabilities, strict=True):
            x, chosen = left + category.rank * step, category is grade.category
            rim = _CAUTION if category is grade.borderline else None
            box = x + 2, top, x + step - 2, top + 52
            self.pen.rounded_rectangle(box, 6, _ACCENT if chosen else _LINE, rim, 3)
            words = f"{category}   {probability:.0%}"
            self.write(x + step / 2, top + 26, words, 26, "black" if chosen else _TEXT, "mm")
        x = left + (grade.score - 0.5) * step
        self.pen.polygon([(x, top + 56), (x - 11, top + 74), (x + 11, top + 74)], _TEXT)
        self.write(x + 18, top + 68, f"score {grade.score:.1f}", 18, _FAINT, "lm")
