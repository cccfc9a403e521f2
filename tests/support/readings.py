"""Finished studies written straight into a ledger, for tests that need hundreds."""

from datetime import date

from pydicom.uid import generate_uid

from densa.model_card import DEFAULT
from densa_node.storage.rows import Study


def record(data, pairs, **columns):
    """`pairs` counts studies by label and category, as in `{"bc": 5}`; `-` is no label."""
    usual = {"model": DEFAULT, "scanner": "R1", "image_type": "2d", "senders": ["MG1"]}
    usual |= {"study_date": date.today(), "state": "assessed", "received_at": 0, "age": 0}
    with data.ledger.writing() as session:
        for (label, category), count in pairs.items():
            for _ in range(count):
                uid = generate_uid()
                who = {"study_uid": uid, "patient_id": uid, "patient_name": "", "accession": ""}
                read = {"label": label.strip("-") or None, "category": category}
                session.add(Study(**who, **read, **usual | columns))
