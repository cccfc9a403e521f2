"""Files that depart from the standard, and small files that ask for much memory."""

import struct
import tracemalloc
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from densa.dicom.file import read_header
from densa.dicom.record import read_record
from densa.dicom.values import item
from densa.errors import UnusableImage
from densa_worker.imaging.pictures import read_dicom
from support.exams import encoded, image, pixels, wavelet, with_frame

pytestmark = pytest.mark.quick

EMPTY_ITEM = b"\xfe\xff\x00\xe0" + bytes(4)


@pytest.fixture
def saved(tmp_path):
    def write(content):
        path = tmp_path / uid.generate_uid()
        path.write_bytes(content if isinstance(content, bytes) else encoded(content))
        return path

    return write


def bare(dataset, implicit=True, little=True):
    Dataset(dataset).save_as(file := BytesIO(), implicit_vr=implicit, little_endian=little)
    return file.getvalue()


def meta_of(dataset):
    content = encoded(dataset)
    return content[: 144 + int.from_bytes(content[140:144], "little")]


def implicit(dataset):
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def with_element(keyword, vr, value):
    dataset = image()
    dataset[keyword] = DataElement(keyword, vr, value, already_converted=True)
    return dataset


def with_lut(descriptor, data):
    lut = item()
    lut.add_new("LUTDescriptor", "US", descriptor)
    lut.add_new("LUTData", "OW", data)
    return image(VOILUTSequence=[lut], ModalityLUTSequence=[lut])


def without_class():
    dataset = image()
    meta = meta_of(dataset)
    del dataset.SOPClassUID
    return meta + bare(dataset, implicit=False)


DEPARTURES = {
    "bare implicit": lambda: bare(image()),
    "bare explicit": lambda: bare(image(), implicit=False),
    "bare big endian": lambda: bare(image(PixelData=pixels().byteswap().tobytes()), False, False),
    "meta without preamble": lambda: encoded(image())[132:],
    "preamble without meta": lambda: encoded(image())[:132] + bare(image()),
    "implicit, said to be explicit": lambda: meta_of(image()) + bare(image()),
    "explicit, said to be implicit": lambda: meta_of(implicit(image())) + bare(image(), False),
    "class only in the meta": without_class,
    "empty LUT item": lambda: image(VOILUTSequence=[item()]),
    "empty LUT values": lambda: implicit(with_lut(None, b"")),
    "LUT without descriptor": lambda: implicit(with_lut(None, bytes(64))),
    "short descriptor": lambda: implicit(with_lut(4096, bytes(64))),
    "LUT that is no sequence": lambda: with_element("VOILUTSequence", "LO", "none"),
    "view code that is no sequence": lambda: with_element("ViewCodeSequence", "LO", "CC"),
    "side as bytes": lambda: with_element("ImageLaterality", "OB", b"L "),
    "no pixel representation": lambda: implicit(image(PixelRepresentation=None)),
    "no bits stored": lambda: image(BitsStored=None, HighBit=None),
    "no photometric": lambda: image(PhotometricInterpretation=None, SamplesPerPixel=None),
    "high bit 15, values on top": lambda: image(HighBit=15, PixelData=(pixels() << 4).tobytes()),
    "high bit 13, flags below": lambda: image(HighBit=13, PixelData=(pixels() << 2 | 1).tobytes()),
    "high bit 15 by mistake": lambda: image(HighBit=15),
    "high bit 15, signed": lambda: image(
        HighBit=15,
        PixelRepresentation=1,
        WindowCenter=0,
        PixelData=((pixels().astype(np.int16) - 2048) << 4).tobytes(),
    ),
}


@pytest.mark.parametrize("name", DEPARTURES)
def test_a_harmless_departure_changes_neither_outcome_nor_picture(name, saved):
    path = saved(DEPARTURES[name]())
    record = read_record(path)
    assert (record.slot, record.reason) == (("L", "CC"), None)
    assert np.array_equal(read_dicom(path), read_dicom(saved(image())))


def test_decimal_commas_are_read_in_window_and_rescale(saved):
    values = {"WindowCenter": "1800.5", "WindowWidth": "900.0", "RescaleSlope": "1.5"}
    content = encoded(image(**values))
    for value in values.values():
        content = content.replace(f"{value}".encode(), value.replace(".", ",").encode(), 1)
    assert np.array_equal(read_dicom(saved(content)), read_dicom(saved(image(**values))))


@pytest.mark.parametrize(
    ("side", "view", "turn", "orientation"),
    [
        ("L", "CC", np.copy, "A\\R"),
        ("R", "MLO", np.copy, "P\\FL"),
        ("L", "CC", lambda p: np.rot90(p, 2), "P\\L"),
        ("R", "CC", lambda p: np.rot90(p, 2), "A\\R"),
        ("L", "MLO", lambda p: np.rot90(p, 2), "P\\HL"),
        ("R", "MLO", np.flipud, "P\\HR"),
        ("R", "MLO", np.fliplr, "A\\FL"),
        ("L", "MLO", np.rot90, "FR\\P"),
        ("R", "CC", np.transpose, "L\\P"),
        ("L", "MLO", np.copy, "FR\\P"),
        ("L", "CC", np.copy, "L\\F"),
    ],
)
def test_patient_orientation_turns_the_picture_upright(side, view, turn, orientation, saved):
    turned = image(side, view, PatientOrientation=orientation)
    turned.set_pixel_data(np.ascontiguousarray(turn(pixels(side, view))), "MONOCHROME2", 12)
    assert np.array_equal(read_dicom(saved(turned)), read_dicom(saved(image(side, view))))


def many_items(known_length, deflated, tag=b"\x54\x00\x20\x02"):
    """500,000 empty items in View Code Sequence."""
    dataset, body = image(ViewCodeSequence=None, PixelData=None), EMPTY_ITEM * 500_000
    length = struct.pack("<I", len(body)) if known_length else b"\xff" * 4
    end = b"" if known_length else b"\xfe\xff\xdd\xe0" + bytes(4)
    content = bare(dataset, implicit=False) + tag + b"SQ\0\0" + length + body + end
    if deflated:
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        content = zlib.compress(content, wbits=-zlib.MAX_WBITS)
    return meta_of(dataset) + content


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize("known_length", [False, True])
@pytest.mark.parametrize("read", [read_record, read_dicom])
def test_half_a_million_items_are_refused(read, known_length, deflated, saved):
    with pytest.raises(UnusableImage, match="more than 50,000 sequence items"):
        read(saved(many_items(known_length, deflated)))


def test_items_after_the_header_are_refused_when_the_pixels_are_read(saved):
    path = saved(many_items(False, True, tag=b"\x01\x71\x00\x10"))
    assert read_record(path).reason is None
    with pytest.raises(UnusableImage, match="sequence items"):
        read_dicom(path)


def test_a_volume_is_accepted_however_many_frames_it_describes(saved):
    path = saved(
        bare(image(NumberOfFrames=500_000, PixelData=None), implicit=False)
        + b"\x00\x52\x30\x92SQ\0\0"
        + struct.pack("<I", 8 * 500_000)
        + EMPTY_ITEM * 500_000
    )
    assert "multi-frame" in read_record(path).reason


def test_a_large_private_value_is_skipped(saved):
    dataset = image()
    dataset.private_block(0x0029, "ACME", create=True).add_new(1, "OB", bytes(80 * 2**20))
    path = saved(dataset)
    assert 0x0029_1001 not in read_header(path)
    assert np.array_equal(read_dicom(path), read_dicom(saved(image())))


def claiming(frame, marker):
    place = frame.index(marker) + 5
    return frame[:place] + struct.pack(">HH", 20_000, 20_000) + frame[place + 4 :]


def tiny_tiles():
    frame = bytearray(wavelet(image()).PixelData[20:])
    struct.pack_into(">II", frame, frame.index(b"\xff\x51") + 22, 2, 2)
    return bytes(frame)


BOMBS = {
    uid.JPEGBaseline8Bit: lambda: claiming(
        bytes(imagecodecs.jpeg8_encode((pixels() >> 4).astype(np.uint8))), b"\xff\xc0"
    ),
    uid.JPEGLSLossless: lambda: claiming(bytes(imagecodecs.jpegls_encode(pixels())), b"\xff\xf7"),
    uid.JPEG2000Lossless: tiny_tiles,
    uid.RLELossless: lambda: struct.pack("<16I", 2, 64, 1_000_064, *[0] * 13) + b"\x81\0" * 10**6,
}


@pytest.mark.parametrize("syntax", BOMBS)
def test_a_stream_that_claims_more_than_its_header_is_refused_before_decoding(syntax, saved):
    path = saved(with_frame(image(), syntax, BOMBS[syntax]()))
    tracemalloc.start()
    try:
        with pytest.raises(UnusableImage, match="pixel data"):
            read_dicom(path)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
