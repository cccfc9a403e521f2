"""One image gives one picture, however it is encoded."""

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.pixels import apply_voi_lut

from densa.dicom.values import item
from densa.errors import UnusableImage
from densa_worker.imaging.pictures import read_dicom
from support.exams import encoded, image, pixels, save, wavelet, with_frame
from support.peers import dcmtk, real_data, run

pytestmark = pytest.mark.quick

LARGE = 2853, 1901  # halved twice, with odd sizes on the way
STORED = pixels().astype(np.int32)
SHOWN = STORED / 4095


@pytest.fixture
def shown(tmp_path):
    def read(stored=None, photometric="MONOCHROME2", bits=12, **attributes):
        dataset = image(**attributes)
        if stored is not None:
            kind = np.int16 if stored.min() < 0 else np.uint16
            dataset.set_pixel_data(stored.astype(kind), photometric, bits)
        return read_dicom(*save([dataset], tmp_path))

    return read


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return save([image(shape=LARGE)], tmp_path_factory.mktemp("large"))[0]


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el +sv 6",
        "dcmcjpls",
    ],
)
def test_lossless_syntaxes_give_identical_pictures(command, large, tmp_path):
    tool, *flags = command.split()
    run(dcmtk(tool), *flags, large, tmp_path / "coded.dcm")
    assert np.array_equal(read_dicom(tmp_path / "coded.dcm"), read_dicom(large))


@pytest.mark.parametrize("command", ["dcmcjpeg +eb", "dcmcjpeg +ee +bt", "dcmcjpls +en"])
def test_lossy_syntaxes_give_nearly_the_same(command, large, tmp_path):
    tool, *flags = command.split()
    run(dcmtk(tool), *flags, large, tmp_path / "coded.dcm")
    pictures = read_dicom(tmp_path / "coded.dcm").ravel(), read_dicom(large).ravel()
    assert np.corrcoef(*pictures)[0, 1] > 0.999


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.HTJ2KLossless])
def test_wavelet_syntaxes_are_decoded_small(syntax, large, tmp_path):
    plain, coded = read_dicom(large), read_dicom(*save([wavelet(dcmread(large), syntax)], tmp_path))
    assert np.abs(coded[: plain.shape[0], : plain.shape[1]] - plain).mean() < 0.005


@pytest.mark.parametrize("shape", [None, "INVERSE", "IDENTITY"])
def test_monochrome1_is_inverted_once(shown, shape):
    assert np.allclose(
        shown(4095 - STORED, "MONOCHROME1", PresentationLUTShape=shape), SHOWN, atol=1e-3
    )


def test_signed_rescaled_and_dirty_values(shown):
    assert np.allclose(
        shown(STORED - 2048, RescaleIntercept=2048, RescaleSlope=1), SHOWN, atol=1e-3
    )
    assert np.allclose(shown(PixelData=(pixels() | 0x8000).tobytes()), SHOWN, atol=1e-3)


@pytest.mark.parametrize("width", [0, -5, None, ""])
def test_an_unusable_window_gives_way_to_the_whole_range(shown, width):
    assert np.allclose(shown(WindowWidth=width), SHOWN, atol=1e-3)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_window_is_applied_as_pydicom_would(shown, function):
    window = {"WindowCenter": [1800, 900], "WindowWidth": [1500, 300], "VOILUTFunction": function}
    assert np.allclose(shown(**window), apply_voi_lut(pixels(), image(**window)) / 4095, atol=1e-3)


@pytest.mark.parametrize("kind", ["OW", "US"])
def test_a_lut_comes_before_the_window(shown, kind):
    table = (np.linspace(0, 1, 4096) ** 2 * 65535).astype("<u2")
    lut = item()
    lut.add_new("LUTDescriptor", "US", [4096, 0, 16])
    lut.add_new("LUTData", kind, table.tobytes() if kind == "OW" else table.tolist())
    assert np.allclose(shown(VOILUTSequence=[lut]), SHOWN**2, atol=1e-3)


def test_padding_stored_as_white_leaves_no_rim(tmp_path, large):
    dataset = dcmread(large)
    dataset.PixelData = (
        np.where(dataset.pixel_array == 0, 4095, dataset.pixel_array).astype("<u2").tobytes()
    )
    dataset.add_new("PixelPaddingValue", "US", 4095)
    dataset.add_new("PixelPaddingRangeLimit", "US", 4090)
    assert np.allclose(read_dicom(*save([dataset], tmp_path)), read_dicom(large), atol=2e-3)


def cut(dataset):
    return encoded(dataset)[:-5000]


def half_a_stream(dataset):
    frame = wavelet(dataset).PixelData[20:]
    return encoded(with_frame(dataset, uid.JPEG2000Lossless, frame[: len(frame) // 2]))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: cut(image()), "cut short"),
        (lambda: half_a_stream(image()), "cut short"),
        (lambda: encoded(with_frame(image(), uid.JPEGLosslessSV1, b"nonsense\xff\xd9")), "decoded"),
        (lambda: encoded(image(Rows=200)), "size that the header gives"),
        (lambda: encoded(image(Rows=60000, Columns=60000)), "larger than the limit"),
        (lambda: encoded(image(PixelData=None)), "no pixel data"),
        (lambda: b"a letter", "not a DICOM file"),
    ],
)
def test_damaged_pixels_give_a_reason(content, reason, tmp_path):
    (path := tmp_path / "damaged.dcm").write_bytes(content())
    with pytest.raises(UnusableImage, match=reason):
        read_dicom(path)


def test_the_two_lossy_films_decode_to_one_picture():
    names = "film-jpeg-12bit.dcm", "film-jpeg2000.dcm"
    first, second = (read_dicom(real_data("vendor-dicom") / name) for name in names)
    assert np.abs(first - second).mean() < 0.01
