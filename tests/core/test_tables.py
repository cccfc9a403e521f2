import openpyxl
import pytest

from densa.densities import Unclear, read_density
from densa.errors import DensaError
from densa.grading.terms import CATEGORIES
from densa.reports.wording import COMPOSITIONS, MQSA
from densa.ris import entries_of, read_density_table
from densa.tables import csv_lines

pytestmark = pytest.mark.quick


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
        ("accession,birads\n1,4\n", "no column .*'density'"),
        ("accession,density,Density\n", "more than one"),
        ('accession,density\n1,a\n"2,b\n3,c\n', "quote in row 3"),
        ('accession,density,note\n1,a,"6 mm\n2,b,\n3,c,\n', "quote in row 2"),
        ('accession;name;density\n1;"Doe;b\n2;"Roe;c\n', "quote in row 2"),
        pytest.param('accession,density\n"1,a\n' + "2,b\n" * 50_000, "quote", id="long"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(content, message, tmp_path):
    (path := tmp_path / "ris.csv").write_text(content)
    with pytest.raises(DensaError, match=message):
        read_density_table(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_ris_export_with_assessments_notes_and_wrapped_numbers(encoding, tmp_path):
    content = (
        "Accession #\tACR\tBreast Composition\tRadiologist\tNote\r\n"
        '="00123"\t4\tB \u2013 Scattered fibroglandular densities\tDr Müller\t"Two\nlines"\r\n'
    )
    (path := tmp_path / "ris.txt").write_bytes(content.encode(encoding))
    (entry,) = entries_of(read_density_table(path))
    assert (entry.accession, entry.label, entry.reader) == ("00123", "b", "Dr Müller")


def test_names_in_another_code_page_do_no_harm(tmp_path):
    (path := tmp_path / "ris.csv").write_bytes(
        "Name,Accession,Density\n山田、花子,17,c".encode("cp932")
    )
    assert [row.cells for row in read_density_table(path)] == [{"accession": "17", "density": "c"}]


@pytest.mark.parametrize(
    "cell",
    [
        *("c", "C.", "(c)", "3", "3.0", "III", " iii ", "ACR C", "ACR 3", "BI-RADS C", "Type C"),
        *("BI-RADS density 3", "Category c", "C - heterogeneously dense", "C - heterogen dicht"),
        *("3 - Heterogeneously dense (51-75%)", "Heterogeneously dense", "heterogenously dense"),
        "The breast is heterogeneously dense, which could obscure detection of small masses.",
    ],
)
def test_ways_to_write_c(cell):
    assert read_density(cell) == "c"


def test_every_description_and_sentence_with_and_without_its_letter():
    for category in CATEGORIES:
        for words in (COMPOSITIONS[category].meaning, MQSA[category]):
            for cell in (words, f"{category}. {words}", f"{words.upper()} (ACR {category})"):
                assert read_density(cell) == category, cell


@pytest.mark.parametrize(
    "cell",
    [
        *("", "0", "5", "e", "b-c", "2/3", "2.5", "4a", "dense", "c or d", "n/a", "c?", "N.A."),
        *("BI-RADS 4 - suspicious", "BI-RADS 2", "Category 3", "2 - benign", "1 - other"),
        *("2 - Heterogeneously dense", "B (left) / C (right)", "B (left)", "not extremely dense"),
        *("scattered to heterogeneously dense", "a mass", "fat necrosis", "D - not applicable"),
    ],
)
def test_an_ambiguous_cell_is_no_density(cell):
    assert isinstance(read_density(cell), Unclear)


@pytest.mark.parametrize("other", ["0", "5", "4a", "BI-RADS 2 - benign"])
def test_numbers_are_not_trusted_on_another_scale(other, tmp_path):
    (path := tmp_path / "ris.csv").write_text(f"accession,density\nA,1\nB,3\nC,{other}\nD,c\n")
    first, second, third, letter = (entry.label for entry in entries_of(read_density_table(path)))
    assert first is second is Unclear.SCALE and isinstance(third, Unclear) and letter == "c"


def test_formulas_stay_text():
    assert list(csv_lines([["=1+1", "@x", "-2", -2, "a,b"]])) == ["'=1+1,'@x,'-2,-2,\"a,b\"\r\n"]
