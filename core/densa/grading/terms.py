"""The closed sets of mammography that Densa works with."""

from enum import StrEnum


class Category(StrEnum):
    """BI-RADS breast composition, ordered from fatty to dense."""

    A = "a"
    B = "b"
    C = "c"
    D = "d"

    @property
    def rank(self) -> int:
        return CATEGORIES.index(self)

    @property
    def is_dense(self) -> bool:
        return self in (Category.C, Category.D)


CATEGORIES = tuple(Category)


class Side(StrEnum):
    RIGHT = "R"
    LEFT = "L"

    @property
    def word(self) -> str:
        return self.name.lower()


class View(StrEnum):
    CC = "CC"
    MLO = "MLO"


Slot = tuple[Side, View]
SLOTS: tuple[Slot, ...] = tuple((side, view) for side in Side for view in View)


class ImageType(StrEnum):
    """The kinds of exam whose agreement with radiologists a site measures apart."""

    PLAIN_2D = "2d"
    SYNTHETIC = "synthetic"
    IMPLANT_DISPLACED = "implant-displaced"


class ReportFormat(StrEnum):
    TID_1500 = "tid1500"
    TID_1500_TEXT = "tid1500-text"
    CAD_SR = "cad-sr"
    CAD_SR_SRT = "cad-sr-srt"
    SCORECARD = "scorecard"
