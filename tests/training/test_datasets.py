import shutil
from collections import Counter

import cv2
import numpy as np
import pytest

from densa.errors import DensaError
from densa.model_card import Preprocessing
from densa_training.data.cases import build_corpus
from densa_training.data.datasets import read_datasets
from densa_training.data.datasets.cbis import Split
from densa_training.data.datasets.samples import LeftOut, Sample
from densa_training.data.folds import make_folds, patient_groups
from densa_training.data.loading import load_picture
from support.exams import exam, image, pixels, save
from support.peers import program, real_data, run

SMALL = Preprocessing(height=96, width=64)


def read(*paths, split=Split.TRAINING):
    found = read_datasets(paths, split)
    reasons = Counter(item.reason for item in found if isinstance(item, LeftOut))
    return [item for item in found if isinstance(item, Sample)], reasons


def test_cbis_from_tcia_keeps_its_test_patients_out_of_training():
    folder = real_data("cbis-ddsm")
    (training, reasons), (test, _) = read(folder), read(folder, split=Split.TEST)
    assert (len(test), len(read(folder, split=Split.ALL)[0])) == (361, 1592)
    assert not {s.patient for s in training} & {s.patient for s in test}
    assert (
        reasons["patient is also in a test split"] and reasons["in the tables but not downloaded"]
    )


def test_cbis_folders_without_kind_and_split_are_placed_by_the_tables(tmp_path):
    for name in ("P_00001_LEFT_CC.dcm", "P_00001_LEFT_CC_1.dcm", "P_00038_LEFT_CC.dcm"):
        save([image()], tmp_path / name / "study" / "series")
    heading = "patient_id,breast density,left or right breast,image view\n"
    (tmp_path / "mass_case_description_train_set.csv").write_text(heading + "P_00001,3,LEFT,CC")
    (tmp_path / "calc_case_description_test_set.csv").write_text(heading + "P_00038,2,LEFT,CC")
    (trained,), reasons = read(tmp_path)
    (tested,), _ = read(tmp_path, split=Split.TEST)
    assert (trained.patient, trained.label) == ("cbis-ddsm/P_00001", "c")
    assert (tested.patient, tested.label) == ("cbis-ddsm/P_00038", "b")
    assert reasons == {"lesion crop or mask": 1, "in the test split (see --cbis-split)": 1}


def test_cbis_from_kaggle(tmp_path):
    (tmp_path / "csv").mkdir()
    subjects = [f"Mass-Training_P_00001_LEFT_{end}" for end in ("CC", "CC_1", "MLO")]
    rows = ["file_path,image_path,PatientID"]
    for series, subject in enumerate(subjects):
        (folder := tmp_path / f"jpeg/1.{series}").mkdir(parents=True)
        cv2.imwrite(str(folder / "1-1.jpg"), (pixels() >> 4).astype(np.uint8))
        rows.append(f"x,CBIS-DDSM/jpeg/1.{series}/1-1.jpg,{subject}")
    (tmp_path / "csv/dicom_info.csv").write_text("\n".join(rows))
    (tmp_path / "csv/mass_case_description_train_set.csv").write_text(
        "patient_id,breast_density,left or right breast,image view\n"
        "P_00001,3,LEFT,CC\nP_00001,3,LEFT,CC\nP_00001,0,LEFT,MLO\n"
    )
    (sample,), reasons = read(tmp_path)
    assert (sample.path.parent.name, sample.slot, sample.label) == ("1.0", ("L", "CC"), "c")
    assert reasons == {"lesion crop or mask": 1, "density is not one of a-d, 1-4 or I-IV": 1}


@pytest.mark.parametrize("table", ["INbreast.csv", "INbreast.xls"])
def test_inbreast(table, tmp_path):
    shutil.copy(real_data("inbreast") / table, tmp_path)
    for path in real_data("inbreast").glob("AllDICOMs/*"):
        (tmp_path / path.name).symlink_to(path)
    samples, reasons = read(tmp_path)
    assert Counter(s.label for s in samples) == {"a": 136, "b": 146, "c": 98, "d": 28}
    assert len({s.patient for s in samples}) == 108
    assert reasons == {"no density": 1, "view is neither CC nor MLO": 1}


def test_mini_ddsm_and_a_manifest_at_once():
    samples, reasons = read(real_data("mini-ddsm"), real_data("cdd-cesm"))
    assert Counter(s.source for s in samples) == {"ddsm": 40, "cdd-cesm": 153} and not reasons
    assert not any("Mask" in s.path.name for s in samples)


@pytest.mark.parametrize(
    ("case", "digitiser", "bits", "grey", "form"),
    [
        ("A-0001-1", "DBA", 16, lambda od: 10 ** (4.80662 - 1.07553 * od), "LJPEG"),
        ("A-0002-1", "HOWTEK", 12, lambda od: (3.789 - od) / 0.00094568, "pgm"),
        ("C-0003-1", "LUMISYS LASER", 12, lambda od: 4096.99 - 1009.01 * od, "LJPEG"),
        ("D-0004-1", "HOWTEK", 12, lambda od: (3.966041 - od) / 0.00099056, "png"),
    ],
)
def test_each_ddsm_digitiser_gives_back_the_same_film(tmp_path, case, digitiser, bits, grey, form):
    film = pixels() / 4095
    scanned, (rows, columns) = np.round(grey(3 - 2.95 * film)).astype(np.uint16), film.shape
    target = tmp_path / f"{case.replace('-', '_')}.LEFT_CC.{form}"
    if form == "LJPEG":
        (tmp_path / "raw").write_bytes(scanned.astype(">u2").tobytes())
        sizes = "-iw", columns, "-ih", rows, "-p", 16
        run(program("pvrg-jpeg"), "-k", 1, *sizes, "-s", target.name, "raw", cwd=tmp_path)
    else:
        cv2.imwrite(str(target), scanned)
    (tmp_path / f"{case}.ics").write_text(
        f"DENSITY 4\r\nDIGITIZER {digitiser}\r\nLEFT_CC LINES {rows} PIXELS_PER_LINE {columns} "
        f"BITS_PER_PIXEL {bits} RESOLUTION 50\r\n"
        "LEFT_MLO LINES 1 PIXELS_PER_LINE 1 BITS_PER_PIXEL 12\r\n"
    )
    (sample,), reasons = read(tmp_path)
    assert sample.label == "d" and reasons == {"image file not found": 1}
    assert np.abs(load_picture(sample.path, sample.film) - film).max() < 0.01


def test_studies_with_a_ris_export(tmp_path):
    spot = image(
        AccessionNumber="A1", PatientID="1", StudyInstanceUID="1.1", PaddleDescription="SPOT"
    )
    save([*exam(AccessionNumber="A1", PatientID="1", StudyInstanceUID="1.1"), spot], tmp_path / "1")
    for accession, patient in (("A2", "2"), ("A2", "3"), ("A4", "4")):
        save([image(AccessionNumber=accession, PatientID=patient)], tmp_path / patient)
    (tmp_path / "export.csv").write_text("RIS export\nAccession No;Density\na1;III\nA2;b\nA9;1\n")
    samples, reasons = read(tmp_path)
    assert [(s.patient, s.label) for s in samples] == [("site/1", "c")] * 4
    assert reasons == {
        "spot compression view": 1,
        "several patients have this accession number": 2,
        "its accession number is not in the table": 1,
        "no study has this accession number": 1,
    }


def test_an_unknown_folder_says_what_is_missing(tmp_path):
    (tmp_path / "labels.csv").write_text("path,patient_id,view,density\n")
    with pytest.raises(DensaError, match="no column 'laterality'"):
        read(tmp_path)


def test_folds_keep_patients_apart_even_under_two_ids(tmp_path):
    source = real_data("cdd-cesm")
    heading, *rows = (source / "labels.csv").read_text().splitlines()
    path, patient, rest = rows[0].split(",", 2)
    cv2.imwrite(
        str(tmp_path / "copy.png"),
        (255 * (cv2.imread(str(source / path), 0) / 255) ** 0.8).astype("u1"),
    )
    listed = [heading, *(f"{source}/{row}" for row in rows), f"copy.png,ALIAS,{rest}"]
    (tmp_path / "labels.csv").write_text("\n".join(listed))
    cases = build_corpus(read_datasets([tmp_path], Split.ALL), SMALL, 1, None).cases
    groups = patient_groups(cases)
    assert len(set(groups)) == 84
    folds = make_folds(cases, groups, 5, 0.125, seed=3)
    assert sorted(i for fold in folds for i in fold.held_out) == list(range(len(cases)))
    for fold in folds:
        parts = [
            {cases[i].patient.replace("ALIAS", patient) for i in part}
            for part in (fold.training, fold.validation, fold.held_out)
        ]
        assert sum(map(len, parts)) == len(set().union(*parts)) == 84
        assert {"b", "c", "d"} <= {cases[i].label for i in fold.held_out}
    assert np.array_equal(
        make_folds(cases, groups, 5, 0.125, seed=3)[0].held_out, folds[0].held_out
    )


def test_a_ddsm_case_is_matched_with_its_copy_in_cbis():
    samples, _ = read(real_data("mini-ddsm"), real_data("cbis-ddsm"), split=Split.ALL)
    some = [
        s for s in samples if s.patient.endswith(("C_0033_1", "C_0240_1", "P_00417", "P_00016"))
    ]
    cases = build_corpus(some, Preprocessing(height=288, width=192), 1, None).cases
    group = dict(zip((case.patient for case in cases), patient_groups(cases), strict=True))
    assert group["ddsm/C_0033_1"] == group["cbis-ddsm/P_00417"] and len(set(group.values())) == 3
    with pytest.raises(DensaError, match=r"there are 3 \(4 IDs, but patients who share a picture"):
        make_folds(cases, patient_groups(cases), 2, 0.125, seed=0)


def test_the_cache_is_keyed_by_content_and_settings(tmp_path):
    (path,), cache = save([image()], tmp_path), tmp_path / "cache"
    (tmp_path / "labels.csv").write_text(
        f"path,patient_id,side,view,density\n{path.name},P,left,cc,B"
    )

    def crop(settings=SMALL):
        file = (
            build_corpus(read_datasets([tmp_path], Split.ALL), settings, 1, cache).cases[0].crops[0]
        )
        return file, file.stat().st_mtime_ns

    first = crop()
    assert crop() == first and crop(SMALL.model_copy(update={"width": 96}))[0] != first[0]
    save([image(seed=1)], tmp_path)[0].replace(path)
    assert crop()[0] != first[0]


def test_a_ris_export_labels_a_folder_elsewhere_as_pull_writes_it(tmp_path):
    for accession in ("0071", "0072"):
        sent = image(AccessionNumber=accession, PatientID=accession, StationName="R1")
        save([sent], tmp_path / "pulled" / sent.StudyInstanceUID)
    (tmp_path / "pulled/.pulled-0123").write_text("1.2\n")
    (tmp_path / "exports").mkdir()
    (table := tmp_path / "exports/ris.csv").write_text(
        "Accession #,Composition\n71,Extremely dense"
    )
    (sample,), reasons = read(table, tmp_path / "pulled")
    assert (sample.label, sample.scanner, sample.source) == ("d", "R1", "pulled")
    assert reasons == {"its accession number is not in the table": 1}
