"""Hosts as namespaces on one bridge. Each has its own name, hosts file, home and temporary folder."""

import shlex
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.hadoop import Submitter, wait_until

DOMAIN = "hosts.test"
ADDRESSES = {"master": "10.77.0.11", "node1": "10.77.0.12", "node2": "10.77.0.13", "edge": "10.77.0.14"}
OWN = "/mnt"
"""Where each host has its own disk. All other folders are shared."""
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/bin"
VARIABLES = {"HOME": f"{OWN}/home", "TMPDIR": f"{OWN}/tmp", "LANG": "C.UTF-8", "NO_GCE_CHECK": "true"}


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def hosts_file(without=None):
    lines = [f"{address} {name}.{DOMAIN} {name}" for name, address in ADDRESSES.items() if name != without]
    return "".join(f"{line}\n" for line in ["127.0.0.1 localhost", *lines])


def make_network(folder):
    """Returns the hosts by name. This process joins their network too, to look on."""
    (folder / "hosts").write_text(hosts_file())
    shell(f"""
        ip link add lan type bridge; ip address add 10.77.0.1/24 dev lan; ip link set dev lan up
        mount --bind {shlex.quote(str(folder))}/hosts /etc/hosts; mount --bind /dev/null /etc/resolv.conf
    """)
    return {name: Host(name, folder / name) for name in ADDRESSES}


def _network_of(process):
    return Path(f"/proc/{process.pid}/ns/net").readlink()


class Host:
    def __init__(self, name, disk):
        self.name, self.disk, self.full_name = name, disk, f"{name}.{DOMAIN}"
        for folder in ("home", "tmp"):
            (disk / folder).mkdir(parents=True)
        self._write_hosts_file()
        set_up = (
            f'hostname {name}; mount --bind "$1" {OWN}; mount --bind {OWN}/hosts /etc/hosts; exec sleep inf'
        )
        self._first = psutil.Popen(["unshare", "--net", "--uts", "--mount", "sh", "-ec", set_up, "sh", disk])
        wait_until(lambda: self._first.name() == "sleep", 30)
        shell(f"""
            ip link add to-{name} type veth peer name eth0 netns {self._first.pid}
            ip link set to-{name} master lan up
        """)
        self.run(
            "sh",
            "-ec",
            f"ip link set lo up; ip address add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up",
        )

    def command(self, *arguments, **variables):
        """The command that runs this one on the host, with nothing of our environment but these variables."""
        given = (f"{name}={value}" for name, value in ({"PATH": PATH} | VARIABLES | variables).items())
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--uts", "--mount", f"--wdns={OWN}"]
        return [*enter, "env", "-i", *given, *map(str, arguments)]

    def run(self, *arguments, **variables):
        done = subprocess.run(self.command(*arguments, **variables), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, log, *arguments, **variables):
        return Submitter(self.command(*arguments, **variables), log, stdin=subprocess.DEVNULL)

    def processes(self, word):
        """Those that run here, and have the word in their command line."""
        here, found = _network_of(self._first), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if word in " ".join(process.cmdline()) and _network_of(process) == here:
                    found.append(process)
        return found

    @contextmanager
    def cut_off(self):
        shell(f"ip link set to-{self.name} down")
        try:
            yield
        finally:
            shell(f"ip link set to-{self.name} up")

    @contextmanager
    def not_knowing(self, other):
        self._write_hosts_file(without=other.name)
        try:
            yield
        finally:
            self._write_hosts_file()

    @contextmanager
    def blocking(self, port):
        """Drops whatever would leave from that port, so that nobody who calls it gets an answer."""
        rule = ("blackhole", "ipproto", "tcp", "sport", port)
        self.run("ip", "rule", "add", *rule)
        try:
            yield
        finally:
            self.run("ip", "rule", "delete", *rule)

    def _write_hosts_file(self, without=None):
        """As on Debian and Ubuntu, a host's own name means 127.0.1.1 to itself."""
        own = f"127.0.1.1 {self.full_name} {self.name}\n"
        (self.disk / "hosts").write_text(own + hosts_file(without))
