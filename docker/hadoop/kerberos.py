"""A private Kerberos realm, which reads and changes nothing of the host's own."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from configuration import HOST, PORTS, REALM

KEYTABS = {
    "hadoop": (f"hadoop/{HOST}", f"HTTP/{HOST}", "hadoop"),
    "developer": ("developer",),
    "colleague": ("colleague",),
}
_PACKAGES = {"krb5kdc": "krb5-kdc", "kadmin.local": "krb5-admin-server", "kinit": "krb5-user"}


def require_programs() -> None:
    path = f"{os.environ['PATH']}:/usr/sbin"
    if missing := [package for name, package in _PACKAGES.items() if not shutil.which(name, path=path)]:
        raise SystemExit(
            "The cluster needs MIT Kerberos, or any user of this machine could run commands through it. "
            f"On Debian, install {' '.join(missing)}."
        )


def variables(state: Path) -> dict[str, str]:
    return {
        "KRB5_CONFIG": f"{state}/kdc/krb5.conf",
        "KRB5_KDC_PROFILE": f"{state}/kdc/krb5.conf",
        "KRB5CCNAME": f"{state}/kdc/developer.ticket",
    }


def create_realm(state: Path, environment: Mapping[str, str], address: str = "127.0.0.1") -> None:
    folder = state / "kdc"
    folder.mkdir(mode=0o700)
    (folder / "cookie.secret").write_text(secrets.token_hex())
    (folder / "krb5.conf").write_text(f"""\
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
ticket_lifetime = 7d

[realms]
{REALM} = {{
  kdc = {address}:{PORTS["kdc"]}
  kdc_listen = {address}:{PORTS["kdc"]}
  kdc_tcp_listen = {address}:{PORTS["kdc"]}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
  max_life = 7d
}}

[domain_realm]
{HOST} = {REALM}
""")
    commands = [["kdb5_util", "create", "-s", "-P", secrets.token_hex()]]
    for keytab, principals in KEYTABS.items():
        for principal in principals:
            commands.append(["kadmin.local", "addprinc", "-randkey", principal])
            commands.append(["kadmin.local", "ktadd", "-k", f"{folder}/{keytab}.keytab", principal])
    for command in commands:
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def log_in(state: Path, user: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Gets the user a ticket, and returns the environment that uses it."""
    ticketed = {**environment, "KRB5CCNAME": f"{state}/kdc/{user}.ticket"}
    command = ["kinit", "-kt", f"{state}/kdc/{user}.keytab", KEYTABS[user][0]]
    subprocess.run(command, env=ticketed, check=True, capture_output=True, text=True)
    return ticketed
