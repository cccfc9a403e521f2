"""Finding the breast, and refusing what is not one."""

from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest

from densa.errors import UnusableImage
from densa.grading.terms import View
from densa.model_card import PREPROCESSING_VERSION, Enhancement, Preprocessing
from densa_training.data.loading import load_picture
from densa_worker.imaging.breast import find_breast, resized
from densa_worker.imaging.pictures import read_dicom
from densa_worker.imaging.preprocessing import crop_breast, network_input
from support.exams import pixels
from support.peers import real_data

pytestmark = pytest.mark.quick

SETTINGS = Preprocessing(height=288, width=192, version=PREPROCESSING_VERSION)
SHAPE = 768, 624
NOISE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


def drawn(view="CC"):
    return (pixels("L", view, 0.6, 0, SHAPE) / 4095).astype(np.float32)


def crop(picture, view=View.CC, settings=SETTINGS):
    return crop_breast(np.ascontiguousarray(picture, np.float32), view, settings)


def as_film(picture):
    film = 0.15 + 0.8 * picture + 0.002 * NOISE
    film[:12], film[-9:], film[:, -10:] = 1, 1, 1
    ink = cv2.putText(np.zeros(SHAPE, np.uint8), "LCC", (470, 90), 0, 2, 255, 9)
    film[ink > 0], film[650:700, 500:580] = 1, 0
    return film


@pytest.mark.parametrize("change", [np.fliplr, as_film, lambda p: np.pad(p, ((90, 20), (200, 50)))])
def test_the_crop_ignores_facing_borders_labels_and_padding(change):
    plain, changed = crop(drawn()), crop(change(drawn()))
    assert np.corrcoef(plain.ravel(), changed.ravel())[0, 1] > 0.97


def test_fat_as_dark_as_air_leaves_no_holes():
    picture = drawn()
    dark = (cv2.GaussianBlur(NOISE, (0, 0), 6) > 0.02) & (
        cv2.erode(picture, np.ones((25, 25))) > 0.1
    )
    assert (crop(np.where(dark, 0, picture)) > 0).mean() > 0.98 * (crop(picture) > 0).mean()


def test_the_pectoral_muscle_is_removed_from_mlo_views_only():
    settings = SETTINGS.model_copy(update={"remove_pectoral": True})
    whole, without = crop(drawn("MLO")), crop(drawn("MLO"), View.MLO, settings)
    assert whole[10:60, 5:25].all() and not without[10:60, 5:25].any()
    assert np.array_equal(without[200:] > 0, whole[200:] > 0)
    assert np.array_equal(crop(drawn(), View.CC, settings), crop(drawn()))


def test_the_tissue_window_ignores_where_a_vendor_puts_the_tissue():
    settings, picture = SETTINGS.model_copy(update={"window": "tissue"}), drawn()
    whole = np.where(picture > 0.2, picture, 0)
    plain, raised = (crop(p, settings=settings) for p in (whole, (0.5 + whole / 4) * (whole > 0)))
    inner = cv2.erode(plain, np.ones((15, 15))) > 0
    assert np.abs(plain.astype(int) - raised)[inner].mean() < 3


@pytest.mark.parametrize(
    ("rows", "columns", "margin"), [(220, 90, 0), (480, 56, 0), (560, 170, 300)]
)
def test_a_small_or_flat_breast_is_found_beside_a_label(rows, columns, margin):
    film = np.zeros((SHAPE[0], 330 if margin else SHAPE[1]), np.float32)
    breast = find_breast(drawn(), PREPROCESSING_VERSION).picture
    film[140 : 140 + rows, :columns] = resized(breast, rows, columns)
    film[10:150, -110:-10] = 0.95
    film = np.pad(film + 0.05 + 0.002 * NOISE[:, : film.shape[1]], ((0, 0), (margin, margin)))
    film[0] = 0.5  # a scanner's mark, which keeps the margins from being trimmed
    assert np.corrcoef(crop(film).ravel(), crop(drawn()).ravel())[0, 1] > 0.85


def test_each_enhancement_gives_its_own_input():
    inputs = [network_input(crop(drawn()), kind) for kind in Enhancement]
    assert all(one.shape == (288, 192, 3) and one.dtype == np.float32 for one in inputs)
    assert len({one.tobytes() for one in inputs}) == len(inputs)


@pytest.mark.parametrize("amount", [-0.5, 1])  # blurred, and sharpened
def test_the_usual_sharpness_undoes_most_of_a_vendors(amount):
    picture = cv2.resize(load_picture(real_data("nyu-exam") / "L-CC.png"), (750, 1024))
    other = picture + amount * (picture - cv2.GaussianBlur(picture, (0, 0), 3)) * (picture > 0)
    settings = SETTINGS.model_copy(update={"window": "tissue"})
    plain, changed = (crop(np.clip(one, 0, 1), settings=settings) for one in (picture, other))

    def difference(kind):
        return np.median(
            np.abs(network_input(plain, kind) - network_input(changed, kind))[plain > 0]
        )

    assert difference(Enhancement.STANDARDISE_SHARPNESS) < 0.7 * difference(Enhancement.STANDARDISE)


def text():
    page = np.zeros(SHAPE, np.uint8)
    for line in range(12):
        cv2.putText(page, "QUALITY CONTROL 12", (20, 60 + 60 * line), 0, 1.6, 255, 4)
    return page / 255


def phantom(semicircle):
    block = np.zeros(SHAPE, np.uint8)
    if semicircle:
        cv2.ellipse(block, (0, 384), (420, 340), 0, 0, 360, 120, -1)
    else:
        block[200:560, :330] = 120
    for number in range(6):
        cv2.circle(block, (60 + 70 * (number % 3), 320 + 90 * (number // 3)), 14, 150, -1)
    return block / 255 + 0.01 * NOISE * (block > 0)


def slice_of_a_head():
    inside = cv2.ellipse(np.zeros(SHAPE, np.uint8), (312, 384), (260, 330), 0, 0, 360, 1, -1)
    return inside * (0.5 + cv2.GaussianBlur(NOISE, (0, 0), 5))


NO_AIR, NO_WALL, TEXTURE = (
    "no air around a breast",
    "no chest wall",
    "texture is not that of tissue",
)
OUTLINE, NO_BREAST = "outline is not that of a breast", "no breast found"
LEARNED = "seems to show something other than a whole breast"


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (lambda: np.zeros(SHAPE), "blank"),
        (lambda: np.full(SHAPE, 0.5), "blank"),
        (lambda: np.random.default_rng(1).random(SHAPE), NO_AIR),
        (lambda: 0.5 + 0.02 * NOISE, NO_AIR),
        (lambda: 0.5 + 4 * cv2.GaussianBlur(NOISE, (0, 0), 12), NO_AIR),
        (lambda: np.tile(np.linspace(1, 0, SHAPE[1]), (SHAPE[0], 1)), "blank"),
        (lambda: (drawn() > 0) * (0.5 + 0.1 * NOISE), TEXTURE),
        (text, {1: NO_BREAST, 2: OUTLINE}),
        (lambda: phantom(semicircle=False), NO_AIR),
        (lambda: phantom(semicircle=True), TEXTURE),
        (slice_of_a_head, NO_WALL),
        (lambda: drawn()[280:480, 100:300], NO_AIR),
        (lambda: np.pad(drawn()[280:480, 100:300], ((280, 280), (0, 400))), NO_AIR),
        (lambda: 1 - drawn(), NO_AIR),
        (lambda: np.ones((1, 2)), "too small"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_what_is_not_a_breast_is_refused(picture, reason, version):
    with pytest.raises(
        UnusableImage, match=reason[version] if isinstance(reason, dict) else reason
    ):
        crop(picture(), settings=SETTINGS.model_copy(update={"version": version}))


@pytest.mark.parametrize(
    ("name", "as_it_is", "enlarged"),
    [
        ("CT_small", NO_WALL, NO_AIR),
        ("MR_small", LEARNED, LEARNED),
        ("examples_overlay", OUTLINE, LEARNED),
        ("JPEG2000", NO_WALL, NO_WALL),
        ("image_dfl", NO_AIR, NO_AIR),
        ("liver_1frame", TEXTURE, TEXTURE),
        ("examples_rgb_color", OUTLINE, OUTLINE),
    ],
)
@pytest.mark.parametrize("size", [None, (800, 1000), (1000, 1000)])
def test_other_anatomy_is_refused(name, as_it_is, enlarged, size):
    array = pydicom.dcmread(
        Path(pydicom.__file__).parent / f"data/test_files/{name}.dcm"
    ).pixel_array
    grey = (array.mean(2) if array.ndim == 3 else array).astype(np.float32)
    grey = (grey - grey.min()) / np.ptp(grey)
    with pytest.raises(UnusableImage, match=enlarged if size else as_it_is):
        crop(cv2.resize(grey, size) if size else grey)


def test_the_test_pattern_is_refused_by_its_pixels_alone():
    with pytest.raises(UnusableImage, match=NO_BREAST):
        crop(read_dicom(real_data("vendor-dicom") / "test-pattern-as-r-cc.dcm"))


def test_real_films_and_digital_images_are_found_whole():
    paths = [
        *sorted(real_data("cdd-cesm").glob("images/*"))[::5],
        *real_data("mini-ddsm").glob("*/*/*[CO].jpg"),
        *real_data("nyu-exam").iterdir(),
    ]
    for path in paths:
        assert 0.55 < (crop(load_picture(path)) > 0).mean() < 0.92, path.name
