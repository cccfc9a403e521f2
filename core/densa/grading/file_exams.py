"""Group DICOM files into exams, as the node groups the objects that it receives."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from densa.dicom.file import parsing
from densa.dicom.image_rules import ImageRule
from densa.dicom.record import ImageRecord, read_record
from densa.errors import UnreadableFile, UnusableImage
from densa.grading.assembly import Copy, Exclusion, Grouping, find_exam


class FileCopy(Copy):
    path: Path
    size: int
    modified_ns: int
    """Both are from just before the header was read."""

    def has_changed(self) -> bool:
        """Whether the file is gone, or may no longer be the one that the record describes."""
        try:
            status = self.path.stat()
        except OSError:
            return True
        return (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns)


def read_exams(
    files: Iterable[Path], grouping: Grouping, rules: Sequence[ImageRule] = ()
) -> tuple[list[list[FileCopy]], dict[Path, str]]:
    """Each exam's copies, for `assemble`; and the files that belong to none, with the reason.

    A file that was modified later counts as the later arrival.
    """
    exams: dict[int, list[FileCopy]] = defaultdict(list)
    by_key: dict[object, dict[int, list[ImageRecord]]] = defaultdict(dict)
    records: dict[int, list[ImageRecord]] = defaultdict(list)
    skipped = {}
    for path in files:
        try:
            with parsing():
                status = path.stat()
            record = read_record(path, rules)
        except (UnusableImage, UnreadableFile) as error:
            skipped[path] = str(error)
            continue
        if record.own:
            continue
        keys = [(record.patient.id, k) for k in (record.study_uid, grouping.date_of(record)) if k]
        number = find_exam(record, {n: known for key in keys for n, known in by_key[key].items()})
        if number is None:
            number = len(exams)
        exams[number].append(
            FileCopy(record=record, path=path, size=status.st_size, modified_ns=status.st_mtime_ns)
        )
        records[number].append(record)
        for key in keys:
            by_key[key][number] = records[number]
    return _with_evidence(list(exams.values())), skipped


def _with_evidence(exams: list[list[FileCopy]]) -> list[list[FileCopy]]:
    """Add what files outside an exam say about its images, and sort each by arrival."""
    rejected = {uid for exam in exams for copy in exam for uid in copy.record.rejects}
    owners = Counter(uid for exam in exams for uid in {copy.record.sop_uid for copy in exam})

    def marked(copy: FileCopy) -> FileCopy:
        uid = copy.record.sop_uid
        exclusion = Exclusion.REJECTED if uid in rejected else None
        return copy.model_copy(update={"exclusion": exclusion, "contested": owners[uid] > 1})

    return [sorted(map(marked, exam), key=lambda copy: copy.modified_ns) for exam in exams]
