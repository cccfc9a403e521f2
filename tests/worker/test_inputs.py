import os
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from densa.dicom.record import read_record
from densa.errors import DensaError
from densa.files import files_under
from densa.settings import Settings
from densa_worker.inputs import gathered
from support.exams import encoded, exam, save, uids
from support.peers import dcmtk, run


def found(*paths, **settings):
    with gathered(paths, Settings(**settings)) as inputs:
        return {read_record(path).sop_uid for path in inputs.names}, inputs


def test_linked_folders_are_followed_once_and_a_broken_link_is_kept(tmp_path):
    files = save(exam(), tmp_path / "elsewhere")
    (top := tmp_path / "top").mkdir()
    (top / "a").symlink_to(tmp_path / "elsewhere")
    (top / "b").symlink_to(tmp_path / "elsewhere")
    (top / "loop").symlink_to(top)
    (top / "gone").symlink_to(tmp_path / "unmounted")
    os.mkfifo(top / "pipe")
    assert sorted(path.name for path in files_under([top])) == sorted(
        ["gone", *(f.name for f in files)]
    )


def test_a_dicomdir_gives_its_files_in_any_letter_case(tmp_path):
    images = exam(SeriesNumber=1, InstanceNumber=1)
    (tmp_path / "IMAGES").mkdir()
    for number, image in enumerate(images):
        (tmp_path / "IMAGES" / f"IM{number}").write_bytes(encoded(image))
    run(dcmtk("dcmmkdir"), "+id", tmp_path, "+D", tmp_path / "DICOMDIR", "+r", "IMAGES")
    assert found(tmp_path)[0] == uids(images)
    save(exam(), tmp_path / "unlisted")
    (tmp_path / "IMAGES" / "IM0").rename(tmp_path / "IMAGES" / "im0.;1")
    (tmp_path / "IMAGES" / "IM3").unlink()
    (tmp_path / "IMAGES").rename(tmp_path / "images")
    read, inputs = found(tmp_path / "DICOMDIR")
    assert read == uids(images[:3])
    assert inputs.skipped == {f"{tmp_path}/DICOMDIR: IMAGES/IM3": "listed, but not found"}


def test_a_zip_is_unpacked_privately_and_removed(tmp_path):
    images = exam()
    with ZipFile(tmp_path / "exam.ZIP", "w", ZIP_DEFLATED) as archive:
        for name, image in zip(("a/1", "a/../../2", "/3", "b\\4"), images, strict=True):
            archive.writestr(name, encoded(image))
        archive.writestr("__MACOSX/a/._1", "resource fork")
        archive.writestr("DICOMDIR", "")
        archive.writestr("large", bytes(2**21))
    read, inputs = found(tmp_path, max_object_mb=1)
    assert read == uids(images) and not any(path.exists() for path in inputs.names)
    assert list(inputs.skipped.values()) == ["larger than the limit of 1 MB"]
    with pytest.raises(DensaError, match="no room"):
        found(tmp_path, disk_reserve_mb=2**40)


def test_a_damaged_zip_or_member_is_named(tmp_path):
    images = exam()
    with ZipFile(path := tmp_path / "exam.zip", "w") as archive:
        for number, image in enumerate(images):
            archive.writestr(str(number), encoded(image))
    path.write_bytes(path.read_bytes().replace(b"DICM", b"XXXX", 1))
    (tmp_path / "cut.zip").write_bytes(path.read_bytes()[:5000])
    read, inputs = found(tmp_path)
    assert read == uids(images[1:]) and set(inputs.skipped) == {f"{path}: 0", f"{tmp_path}/cut.zip"}
