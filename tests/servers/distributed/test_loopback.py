"""Other machines cannot reach a server that is confined to loopback. A second namespace stands for one."""

import os
import socket
import subprocess
import sys

import pytest

from imagepipeline.launch.loopback import confined_to_loopback
from imagepipeline_data.errors import UserError


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.fixture(params=["dual stack", "no IPv6"])
def listen(request, neighbour):
    """Listens on every interface, in the way that gRPC does on such a host."""
    switch = ["sysctl", "--quiet", "--write"]
    both = request.param == "dual stack"
    subprocess.run([*switch, f"net.ipv6.conf.lo.disable_ipv6={int(not both)}"], check=True)
    family = socket.AF_INET6 if both else socket.AF_INET
    yield lambda port: socket.create_server(("", port), family=family, dualstack_ipv6=both, reuse_port=True)
    subprocess.run([*switch, "net.ipv6.conf.lo.disable_ipv6=0"], check=True)


def test_the_port_is_closed_to_others_from_the_start_and_open_to_this_machine(listen, neighbour):
    with listen(0) as unconfined:
        port = unconfined.getsockname()[1]
        assert neighbour.tries([port]) == {"connected"}

    def serves_loopback(server):
        with socket.create_connection(("127.0.0.1", port), timeout=60):
            server.accept()[0].close()

    with confined_to_loopback(port):
        server = listen(port)
        # Left to itself, the kernel would deal these out between the guard and the server.
        assert neighbour.tries([port] * 20) == {"no answer"}
        for _ in range(20):
            serves_loopback(server)
    with server:
        assert neighbour.tries([port]) == {"refused"}
        serves_loopback(server)


def test_a_system_that_cannot_confine_the_port_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="Train in one process"), confined_to_loopback(2222):
        pytest.fail("The server would have started.")
