"""Other machines cannot reach a server that is confined to loopback. A second namespace stands for one."""

import os
import socket
import subprocess
import sys

import pytest

from imagepipeline.launch import peers
from imagepipeline.launch.loopback import confined_to_loopback
from imagepipeline_data.errors import UserError

PORT = 7200
WITHOUT_PRIVILEGES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
# It listens on every interface as gRPC does, and goes on to its next state for each line that it reads.
SERVER = f"""
import socket, sys, threading
from imagepipeline.launch.loopback import confined_to_loopback

def listen():
    both = sys.argv[1] == "dual stack"
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", {PORT}), family=family, dualstack_ipv6=both, reuse_port=True)

def greet(server):
    while True:
        with server.accept()[0] as connection:
            connection.sendall(b"hello")

with listen():
    input("unconfined\\n")
with confined_to_loopback({PORT}):
    threading.Thread(target=greet, args=[listen()], daemon=True).start()
    input("starting\\n")
input("started\\n")
"""


@pytest.fixture(params=["dual stack", "no IPv6"])
def states(request, neighbour):
    def states_of(server):
        for line in server.stdout:
            yield line.strip()
            print(file=server.stdin, flush=True)

    switch = ["sysctl", "--quiet", "--write"]
    subprocess.run([*switch, f"net.ipv6.conf.lo.disable_ipv6={int(request.param == 'no IPv6')}"], check=True)
    command = [*WITHOUT_PRIVILEGES, sys.executable, "-c", SERVER, request.param]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield states_of(server)
        server.kill()
    subprocess.run([*switch, "net.ipv6.conf.lo.disable_ipv6=0"], check=True)


def greeting():
    with socket.create_connection(("127.0.0.1", PORT), timeout=60) as connection:
        return connection.recv(5)


def test_the_port_is_closed_to_others_from_the_start_and_open_to_this_machine(states, neighbour):
    assert next(states) == "unconfined"
    assert neighbour.tries([PORT]) == {"connected"}

    assert next(states) == "starting"
    # Left to itself, the kernel would deal these out between the guard and the server.
    assert neighbour.tries([PORT] * 20) == {"no answer"}
    assert {greeting() for _ in range(20)} == {b"hello"}

    assert next(states) == "started"
    assert neighbour.tries([PORT]) == {"refused"}
    assert greeting() == b"hello"


def test_a_system_that_cannot_confine_the_port_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="Train in one process"), confined_to_loopback(2222):
        pytest.fail("The server would have started.")


def test_nccl_is_held_to_the_interface_that_reached_the_peers_unless_the_user_chose(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as peer:
        own_address = peers._reach("worker-0", f"127.0.0.1:{peer.getsockname()[1]}", "127.0.0.1:1")
    for variables, expected in (({}, "=lo"), ({"NCCL_SOCKET_IFNAME": "ib"}, "ib")):
        monkeypatch.setattr(os, "environ", variables)
        peers._show_nccl_the_way([own_address])
        assert variables == {"NCCL_SOCKET_IFNAME": expected}
