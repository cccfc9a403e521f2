import re
import tomllib

import pytest

from densa.errors import DensaError
from densa.settings import Settings, load_settings
from support.peers import ROOT, Pacs, run
from support.processes import DENSA


@pytest.fixture
def load(tmp_path):
    def read(content, **flags):
        (tmp_path / "densa.toml").write_text(content, "utf-8-sig")
        return load_settings(tmp_path / "densa.toml", **flags)

    return read


def test_flags_then_variables_then_the_file(load, monkeypatch):
    monkeypatch.setenv("DENSA_HTTP_PORT", "2")
    monkeypatch.setenv("DENSA_DICOM_PORT", "2")
    monkeypatch.setenv("DENSA_SEND_TO", "A@h:1, B@[::1]:2")
    settings = load(
        "dicom_port = 3\r\nhttp_port = 3\r\nquiet_seconds = 3", dicom_port=1, model=None
    )
    assert (settings.dicom_port, settings.http_port, settings.quiet_seconds) == (1, 2, 3)
    assert [d.dimse_address for d in settings.all_destinations] == [("A", "h", 1), ("B", "::1", 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("quiet_secnds = 1", "quiet_secnds: unknown setting"),
        ('[[destinations]]\naddress = "A@h:1"\nreprots = []', "destinations.0.reprots: unknown"),
        ('dicom_host = "0.0.0.0"', "allowed_senders must be listed"),
        ('allowed_senders = ["*"]', "is not AET"),
        ('send_to = ["PACS:104"]', "not AET@HOST:PORT"),
        ('send_to = ["https://me:secret@pacs/"]', "credentials go in"),
        ('broker = "amqp://me:secret@h"', "redis://"),
        ("[tls]\nhttp = true", "needs a certificate"),
        ("dicom_port = ", "not valid UTF-8 TOML"),
    ],
)
def test_a_wrong_setting_is_named(load, content, message):
    with pytest.raises(DensaError, match=re.escape(message)) as error:
        load(content)
    assert "secret" not in str(error.value)


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("DENSA_QUIET_SECOND", "1")
    with pytest.raises(DensaError, match="DENSA_QUIET_SECOND is not a setting"):
        load_settings()


def test_the_annotated_file_shows_every_setting_with_its_default():
    content = (ROOT / "config/densa.toml").read_text()
    for name in Settings.model_fields:
        assert re.search(rf"^(# )?(\[*{name}\]|{name} =)", content, re.M), name
    for name, value in tomllib.loads(content).items():
        assert str(value) == str(Settings.model_fields[name].default), name


def test_check_says_what_to_fix(pacs, tmp_path):
    dead = Pacs()
    places = "--send-to", pacs.address, "--send-to", dead.address
    done = run(
        *DENSA,
        "check",
        *places,
        "--broker",
        f"redis://127.0.0.1:{dead.port}",
        cwd=tmp_path,
        check=False,
    )
    assert done.returncode == 1 and not list(tmp_path.iterdir())
    for line in (
        f"ok    destination {pacs.address}",
        f"FAIL  destination {dead.address}: cannot connect",
        "FAIL  broker",
        "ok    model",
    ):
        assert line in done.stdout
