"""Searches in archives that cut their answers, with or without saying so."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from densa.dicom.values import item
from densa_node.remote.archives.base import Answer
from densa_node.remote.archives.search import Search

TIMES = st.sampled_from(["", "000000", "085959", "085959.5", "090000", "120001", "235959"])
IDS = st.text("07Ab-", min_size=1, max_size=4)


def matches(study, keyword, wanted):
    value = study[keyword].value
    if keyword == "StudyTime":
        first, last = wanted.split("-")
        return bool(value) and first <= value <= last
    return fnmatchcase(value, wanted)


@given(
    rows=st.lists(st.tuples(TIMES, IDS), max_size=25, unique_by=lambda row: row[1]),
    limit=st.integers(2, 8),
    says_so=st.booleans(),
    ignored=st.sampled_from([(), ("StudyTime",)]),
)
def test_every_study_is_found(rows, limit, says_so, ignored):
    studies = [
        item(StudyInstanceUID=f"1.{n}", StudyTime=time, PatientID=patient, AccessionNumber="")
        for n, (time, patient) in enumerate(rows)
    ]

    def ask(keys):
        used = [(keyword, wanted) for keyword, wanted in keys.items() if keyword not in ignored]
        found = [study for study in studies if all(matches(study, *key) for key in used)]
        return Answer(found[:limit], says_so and len(found) > limit)

    found, is_cut = Search().find(ask, {})
    assert len(found) == len(studies) and not is_cut


@pytest.mark.parametrize("wildcards", ["ignored", "taken literally"])
def test_an_archive_without_wildcards_is_searched_by_time(wildcards):
    studies = [
        item(StudyInstanceUID=f"1.{n}", StudyTime=f"09{n:02}", PatientID=str(n)) for n in range(30)
    ]

    def ask(keys):
        if "PatientID" in keys and wildcards == "taken literally":
            return Answer([], False)
        first, last = keys.get("StudyTime", "0-9").split("-")
        return Answer([s for s in studies if first <= s.StudyTime + "00" <= last][:4], False)

    assert len(Search().find(ask, {}).matches) == 30


def test_an_archive_without_a_limit_is_asked_little_more():
    asked, search = [], Search()
    studies = [item(StudyInstanceUID=f"1.{n}", StudyTime=f"09{n:02}00") for n in range(40)]
    for day in (studies, studies[:30]):

        def ask(keys, day=day):
            asked.append(keys)
            return Answer([s for s in day if all(matches(s, *k) for k in keys.items())], False)

        assert len(search.find(ask, {}).matches) == len(day)
    assert len(asked) == 4
