"""HTTP clients that fall silent."""

import socket
import time
from contextlib import suppress

import pytest

from densa_node.web import connections
from support.exams import encoded, image
from support.processes import eventually
from support.web import PART, RELATED


@pytest.fixture
def node(start_node, monkeypatch):
    monkeypatch.setattr(connections, "STRANGER_SECONDS", 1)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 6)
    return start_node(quiet_seconds=300)


def connect(node, data):
    client = socket.create_connection(("127.0.0.1", node.settings.http_port), 30)
    client.sendall(data)
    return client


def is_closed(client):
    """Waits for that."""
    with client, suppress(ConnectionResetError):
        while client.recv(2**16):
            pass
    return True


def post(path, *headers):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: x", *headers, "", ""]).encode()


def test_silent_strangers_are_closed(node):
    form = "Content-Type: application/x-www-form-urlencoded"
    clients = [
        connect(node, data)
        for data in (
            b"",
            b"GET /healthz HTTP/1.1\r\nHo",
            b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /",
            post("/login", form, "Content-Length: 99") + b"name=",
            post("/dicom-web/studies", "Content-Length: 99") + b"x",
        )
    ]
    with connect(node, b"GET / HTTP/1.1\r\nX: ") as slow, pytest.raises(ConnectionError):
        for _ in range(150):
            slow.sendall(b"x")
            time.sleep(0.2)
    assert all(map(is_closed, clients))


def test_an_upload_may_pause_and_keeps_its_whole_parts_when_it_is_closed(node):
    headers = f"Authorization: Bearer {node.token}", f"Content-Type: {RELATED}"
    client = connect(node, post("/dicom-web/studies", *headers, "Content-Length: 99999999"))
    time.sleep(3)
    client.sendall(PART + encoded(image()) + b"\r\n" + PART + bytes(2**21))
    assert is_closed(client)
    eventually(lambda: len(node.files()) == len(node.studies()) == 1)


def test_a_slow_answer_is_not_cut(node, monkeypatch):
    monkeypatch.setattr(node.monitor, "health", lambda: time.sleep(3) or "ok")
    assert node.http("GET", "/healthz").json() == {"status": "ok"}
