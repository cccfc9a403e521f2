"""What the audit trail records, and how it is searched."""

import csv
from datetime import date, timedelta
from io import StringIO

from densa_node.admin import actions, detail
from densa_node.admin.audit import AuditPage, audit_trail, count_entries, export_audit
from support.exams import encoded, image
from support.rig import traces
from support.web import body, stow


def test_searches_and_uploads_are_recorded_without_their_words(start_node):
    node = start_node(quiet_seconds=300)
    stow(node, body(encoded(image(PatientID="SECRET1"))))
    node.http("POST", "/api/uploads", files={"files": ("Hidden.dcm", encoded(image()))})
    for _ in range(3):  # as a page that refreshes itself
        node.studies(q="SECRET1")
    node.http("GET", "/", params={"patient_id": "SECRET2", "state": "failed"})
    node.http("GET", "/dicom-web/studies", params={"PatientID": "SECRET*", "Hidden": "1"})
    node.studies()
    entries = reversed(node.http("GET", "/api/audit").json())
    assert [(entry["action"], entry["study_id"]) for entry in entries] == [
        ("uploaded with STOW-RS", 1),
        ("uploaded a trial", 2),
        ("searched by text; studies shown: 1", None),
        ("searched by patient_id, state; studies shown: none", None),
        ("searched with QIDO-RS by PatientID; studies shown: 1", None),
        ("listed the studies", None),
    ]


def test_a_deleted_study_keeps_its_exam_and_loses_its_patient(rig):
    sent = image(PatientID="SECRET", PatientName="HIDDEN", AccessionNumber="ACC9")
    rig.send([sent, image(AccessionNumber="OTHER")])
    for study_id in (1, 2):
        detail.view(rig.data, study_id, "ann")
    actions.delete(rig.data, 1, "bob")
    for key in ("acc9", sent.StudyInstanceUID, "1"):
        found = audit_trail(rig.data.ledger, AuditPage(study=key))
        assert [(entry.actor, entry.action) for entry in found] == [
            ("bob", "deleted"),
            ("ann", "viewed"),
        ]
        assert {(e.accession, e.study_uid, e.study_deleted) for e in found} == {
            ("ACC9", sent.StudyInstanceUID, True)
        }
    assert not any(traces(rig.settings.data_dir, word) for word in ("SECRET", "HIDDEN"))


def test_filters_pages_and_export_agree(rig):
    ledger, today = rig.data.ledger, date.fromtimestamp(rig.now)
    for actor, count in (("ann", 120), ("=100%", 3)):
        with ledger.writing() as session:
            for number in range(count):
                ledger.audit(session, actor, f"did {number}")
        rig.now += 2 * 86_400
    first = audit_trail(ledger, AuditPage(actor="ANN"))
    assert len(first) == 100 and count_entries(ledger, AuditPage(actor="ann")) == 120
    assert len(audit_trail(ledger, AuditPage(actor="ann", before=first[-1].id))) == 20
    for wanted, count in (
        (AuditPage(actor="%"), 3),
        (AuditPage(action="did 2", date_to=today), 11),
        (AuditPage(date_from=today + timedelta(1), date_to=date.max), 3),
        (AuditPage(date_from=date.min, study=" "), 123),
        (AuditPage(study="9" * 30), 0),
    ):
        assert count_entries(ledger, wanted) == count
    content = "".join(export_audit(ledger, AuditPage(actor="100"), "bob"))
    rows = list(csv.DictReader(StringIO(content)))
    assert [row["actor"] for row in rows] == ["'=100%"] * 3
    assert rows[0]["at"].startswith(str(today + timedelta(2)))
    assert audit_trail(ledger)[0].action == "exported the audit trail"
