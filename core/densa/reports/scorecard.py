"""A picture of the result, as a Secondary Capture, for viewers that show no SR.

It is colour, of modality OT, and has no side or view, so no hanging protocol or router takes it
for a mammogram.
"""

import textwrap
from functools import cache
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont, ImageOps
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from densa import NOTICE
from densa.dicom.values import item
from densa.grading.assessment import Grade, deciding
from densa.grading.terms import CATEGORIES, Side, View
from densa.reports import wording
from densa.reports.header import Subject, reference

SIZE = 1200, 1200
_MARGIN = 70  # viewers print their own text in the corners
_TILE = 230, 280
_VIEWS_TOP = 372
_PANEL = 250  # the width of a breast's own result, beside its views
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
        BurnedInAnnotation="YES",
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
    card.write(260, 62, "BREAST DENSITY  -  BI-RADS 5th edition", 24, _FAINT)
    if assessment.breasts:
        grade = deciding(assessment.breasts)
        card.write(_MARGIN + 75, 150, grade.category, 170, _ACCENT, "mm")
        card.write(260, 94, wording.COMPOSITIONS[grade.category].meaning, 52)
        card.write(260, 162, wording.MQSA[grade.category], 23)
        if grade.borderline:
            card.write(260, 196, f"Borderline with {grade.borderline}", 28, _CAUTION)
        card.write(
            _MARGIN, 244, "Probability of each category. It is not a percent density.", 20, _FAINT
        )
        card.scale(_MARGIN, 274, SIZE[0] - 2 * _MARGIN, grade)
        for side, left in ((Side.RIGHT, _MARGIN), (Side.LEFT, SIZE[0] - _MARGIN - _PANEL)):
            _draw_result(card, assessment.breasts.get(side), side, left)
            _draw_views(card, subject, side)
    else:
        card.write(260, 94, "Not assessed", 64, _CAUTION)
        card.paragraphs(230, [wording.headline(assessment)], 28, _TEXT)
    replaces = [wording.REPLACES] if subject.predecessor else []
    notes = " ".join([*wording.remarks(assessment), *replaces])
    card.paragraphs(944, [notes], 20 if len(notes) < 300 else 14, _CAUTION)
    card.paragraphs(1036, [_whose(subject)], 22, _TEXT)
    card.paragraphs(1096, [NOTICE, f"Model {wording.model_version(assessment)}"], 17, _FAINT)
    return card.picture


def _whose(subject: Subject) -> str:
    source = subject.source
    # The font has few scripts. A code is better than an empty box, which any ID could have.
    patient = source.patient.id.encode("ascii", "backslashreplace").decode() or "not given"
    return (
        f"Patient ID {patient}     Study date {source.study_date or 'not given'}     "
        f"Issued {subject.issued_at:%Y-%m-%d %H:%M %z}"
    )


def _draw_result(card: "_Card", breast: Grade | None, side: Side, left: int) -> None:
    card.write(left, _VIEWS_TOP, f"{side.word.capitalize()} breast", 28, _FAINT)
    if not breast:
        card.write(left, _VIEWS_TOP + 50, "not assessed", 32)
        return
    card.write(left, _VIEWS_TOP + 30, breast.category, 84, _ACCENT)
    if breast.borderline:
        card.write(left, _VIEWS_TOP + 132, f"Borderline with {breast.borderline}", 24, _CAUTION)
    card.write(left, _VIEWS_TOP + 172, f"Score {breast.score:.1f} of 4", 22)
    for category, probability in zip(CATEGORIES, breast.probabilities, strict=True):
        y = _VIEWS_TOP + 222 + 32 * category.rank
        colour = _TEXT if category is breast.category else _FAINT
        card.write(left, y, f"Probability of {category}", 22, colour)
        card.write(left + _PANEL - 20, y, f"{probability:.0%}", 22, colour, "ra")


def _draw_views(card: "_Card", subject: Subject, side: Side) -> None:
    """Back to back: the chest walls meet in the middle, with the right breast on the left."""
    thumbnails = {image.record.slot: image.thumbnail for image in subject.used}
    is_right, middle = side is Side.RIGHT, SIZE[0] // 2
    for row, view in enumerate(View):
        x, y = middle - _TILE[0] * is_right, _VIEWS_TOP + row * _TILE[1]
        if thumbnail := thumbnails.get((side, view)):
            tile = Image.open(BytesIO(thumbnail)).convert("L")
            tile.thumbnail(_TILE)
            if _has_chest_wall_on_right(tile) != is_right:
                tile = ImageOps.mirror(tile)
            top = y + (_TILE[1] - tile.height) // 2
            card.picture.paste(tile, (middle - tile.width * is_right, top))
        card.pen.rectangle((x, y, x + _TILE[0], y + _TILE[1]), outline=_LINE, width=1)
        label = f"{side} {view}" + ("" if (side, view) in thumbnails else " not used")
        place, anchor = (x + 8, "la") if is_right else (x + _TILE[0] - 8, "ra")
        card.pen.text(
            (place, y + 8), label, _TEXT, _font(20), anchor, stroke_width=2, stroke_fill="black"
        )


def _has_chest_wall_on_right(tile: Image.Image) -> bool:
    left, right = tile.resize((2, 1), Image.Resampling.BOX).tobytes()
    return right > left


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
            words = f"{category}: probability {probability:.0%}"
            self.write(x + step / 2, top + 26, words, 24, "black" if chosen else _TEXT, "mm")
        x = left + (grade.score - 0.5) * step
        self.pen.polygon([(x, top + 56), (x - 11, top + 74), (x + 11, top + 74)], _TEXT)
        self.write(x + 18, top + 68, f"score {grade.score:.1f}", 18, _FAINT, "lm")
