"""Delivery to mocks of the cloud archives, written from their conformance statements."""

import base64
import time
from urllib.parse import parse_qs

import pytest
from pydantic import ValidationError

from densa.settings import Destination
from densa_node.admin import actions
from support.cloud import answering
from support.exams import exam

STORED = {"00081199": {"vr": "SQ", "Value": [{}]}}
WARNED = {"00081199": {"vr": "SQ", "Value": [{"00081196": {"vr": "US", "Value": [1]}}]}}


def failed(reason):
    return {"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}}


@pytest.mark.parametrize(
    ("status", "body", "outcome"),
    [
        (200, STORED, "stored"),
        (202, WARNED, "stored"),
        (409, failed(45070), "stored"),
        (202, failed(45070), "stored"),
        (409, failed(45071), "unknown"),
        (409, failed(43264), "refused"),
        (409, failed(272), "refused"),
        (409, failed(273), "refused"),
        (409, STORED, "refused"),
        (409, {"error": {"code": 409, "status": "ALREADY_EXISTS"}}, "refused"),
        (409, b"<NativeDicomModel/>", "refused"),
        (202, failed(272), "unknown"),
        (200, STORED | failed(272), "unknown"),
        (200, b"a login page", "unknown"),
    ],
)
def test_what_a_stow_answer_means(make_rig, status, body, outcome):
    def respond(request):
        return status if request.headers["Authorization"] == "Bearer key" else 401, body

    with answering(respond) as url:
        rig = make_rig(destinations=[{"address": url, "token": "key"}])
        rig.send(exam())
        rig.run()
    assert rig.study()["state"] == ("delivered" if outcome == "stored" else "delivering")
    actions.withdraw(rig.data, 1, "ann")  # an archive that may have the report is owed this
    assert len(rig.study()["reports"]) == (1 if outcome == "refused" else 2)


def test_a_duplicate_by_c_store_is_stored(site, pacs):
    pacs.status = 0x0111
    site.send(exam())
    site.run()
    assert site.study()["state"] == "delivered"


class Cloud:
    """A token service and an archive that takes only the newest token."""

    def __init__(self):
        self.issued, self.stored, self.secret, self.is_revoked = 0, 0, "s3cret", False

    def __call__(self, request):
        if request.path == "/token":
            login = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
            form = parse_qs(request.body.decode())
            if login != f"densa:{self.secret}":
                return 401, {"error": "invalid_client"}
            assert form == {"grant_type": ["client_credentials"], "scope": ["dicom/.default"]}
            self.issued, self.is_revoked = self.issued + 1, False
            return 200, {
                "access_token": f"t{self.issued}",
                "token_type": "Bearer",
                "expires_in": 3600,
            }
        if self.is_revoked or request.headers["Authorization"] != f"Bearer t{self.issued}":
            return 401, {}
        self.stored += 1
        return 200, STORED


def test_oauth_tokens_are_reused_and_renewed(make_rig, monkeypatch, caplog):
    def deliver():
        rig.send(exam())
        rig.run(after=31)
        return cloud.issued, cloud.stored

    with answering(cloud := Cloud()) as url:
        login = {"client_id": "densa", "client_secret": "s3cret", "scope": "dicom/.default"}
        rig = make_rig(
            destinations=[{"address": f"{url}/v2", "token_url": f"{url}/token", **login}]
        )
        assert (deliver(), deliver()) == ((1, 1), (1, 2))
        cloud.is_revoked = True
        assert deliver() == (2, 3)
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3600)
        assert deliver() == (3, 4)
        cloud.is_revoked, cloud.secret = True, "rotated"
        assert deliver() == (3, 4) and "invalid_client" in caplog.text
        cloud.secret = "s3cret"
        assert deliver() == (4, 6)
    ledger = b"".join(path.read_bytes() for path in rig.data.ledger.path.parent.glob("ledger.sq*"))
    assert b"s3cret" not in ledger and "s3cret" not in caplog.text


def test_half_of_an_oauth_login_is_named():
    with pytest.raises(ValidationError, match="token_url, client_id and client_secret"):
        Destination(address="https://archive.example.org", client_id="densa")
