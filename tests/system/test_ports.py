"""No test may lose its port to another test, or to an outgoing connection."""

import socket

import pytest

from support.ports import END, free_port, ports_of

pytestmark = pytest.mark.quick


def test_a_port_is_not_given_again_nor_to_another_process():
    assert len({free_port() for _ in range(500)}) == 500
    assert not set(ports_of(0, 2)) & set(ports_of(1, 2))


def test_the_system_chooses_from_other_ports():
    for _ in range(100):
        with socket.create_server(("127.0.0.1", 0)) as server:
            assert server.getsockname()[1] >= END
