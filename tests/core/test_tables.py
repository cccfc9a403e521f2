import openpyxl
import pytest

from densa.errors import DensaError
from densa.ris import read_density_table
from densa.tables import csv_lines, parse_density


@pytest.mark.parametrize(
    "content",
    [
        "accession,density\n17,c\n",
        "\ufeffAccession Number;Breast Density\r\n17;c\r\n;\r\n",
        "Export of May\n\nName\tDENSITY\tAccession_No.\n\nX, Y\t c \t17\n",
        'sep=;\n"Accession";"ACR"\n"17";"c"\n"Accession";"ACR"\n',
    ],
)
def test_a_table_as_people_save_it(content, tmp_path):
    (path := tmp_path / "ris.csv").write_bytes(content.encode())
    assert [row.cells for row in read_density_table(path)] == [{"accession": "17", "density": "c"}]


def test_excel_with_a_cover_sheet_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Title"], [], ["Accession", "Density"], [17, 3]):
        sheet.append(row)
    book.save(path := tmp_path / "ris.xlsx")
    assert [(r.number, r["accession"], r["density"]) for r in read_density_table(path)] == [
        (4, "17", "3")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("accession,birads\n1,4\n", "no column 'density'"),
        ("accession,density,Density\n", "more than one"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(content, message, tmp_path):
    (path := tmp_path / "ris.csv").write_text(content)
    with pytest.raises(DensaError, match=message):
        read_density_table(path)


def test_densities():
    for cell in ("c", "C", "3", "3.0", "III", " iii ", "ACR C", "C - heterogeneously dense"):
        assert parse_density(cell) == "c"
    for cell in ("", "0", "5", "e", "b-c", "2/3", "2.5", "4a", "dense", "c or d"):
        assert parse_density(cell) is None


def test_formulas_stay_text():
    assert list(csv_lines([["=1+1", "@x", "-2", -2, "a,b"]])) == ["'=1+1,'@x,'-2,-2,\"a,b\"\r\n"]
