"""Hadoop's site files: where they are, and which NameNode they make a URI mean."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from imagepipeline_data.errors import UserError, some_of

DEFAULT_PORT = 8020
_INCLUDE = "{http://www.w3.org/2001/XInclude}include"


def find_conf_dir() -> Path | None:
    if given := os.environ.get("HADOOP_CONF_DIR"):
        return Path(given)
    home = os.environ.get("HADOOP_HOME")
    usual = [*([Path(home, "etc/hadoop")] if home else []), Path("/etc/hadoop/conf")]
    return next((folder for folder in usual if folder.is_dir()), None)


@dataclass(frozen=True)
class Site:
    folder: Path | None = None
    properties: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path | None) -> "Site":
        if folder is None:
            return cls()
        files = [folder / f"{name}-site.xml" for name in ("core", "hdfs", "yarn")]
        return cls(folder, {name: value for file in files for name, value in _properties(file).items()})

    @property
    def is_secured(self) -> bool:
        return self.properties.get("hadoop.security.authentication", "").lower() == "kerberos"

    @property
    def umask(self) -> int:
        with suppress(ValueError):
            return int(self.properties.get("fs.permissions.umask-mode", "022"), 8)
        return 0o022

    @property
    def replication(self) -> int:
        with suppress(ValueError):
            return int(self.properties.get("dfs.replication", "3"))
        return 3

    def full_origin(self, origin: str) -> str:
        """`hdfs://NAME_SERVICE` or `hdfs://HOST:PORT`, for an origin that may lack the port or both."""
        if origin == "hdfs://":
            origin = self.properties.get("fs.defaultFS", "").rstrip("/")
            if origin.startswith("viewfs://"):
                mounts = {
                    value
                    for name, value in self.properties.items()
                    if name.startswith("fs.viewfs.mounttable.")
                }
                raise UserError(
                    f"hdfs:/// means fs.defaultFS, which is the mount table {origin}. ImagePipeline does "
                    f"not read viewfs. Name the file system behind the mount: {some_of(sorted(mounts))}."
                )
            if not origin.startswith("hdfs://"):
                raise UserError(
                    "hdfs:/// means fs.defaultFS, and Hadoop's settings name no HDFS there. "
                    "Set HADOOP_CONF_DIR, or write hdfs://HOST:PORT/."
                )
        authority = origin.removeprefix("hdfs://")
        if self.is_single_namenode_service(origin):
            return f"hdfs://{self.properties[f'dfs.namenode.rpc-address.{authority}']}"
        is_complete = ":" in authority or f"dfs.ha.namenodes.{authority}" in self.properties
        return origin if is_complete else f"{origin}:{DEFAULT_PORT}"

    def is_single_namenode_service(self, origin: str) -> bool:
        name = origin.removeprefix("hdfs://")
        return (
            f"dfs.namenode.rpc-address.{name}" in self.properties
            and f"dfs.ha.namenodes.{name}" not in self.properties
        )


def as_in_token(origin: str) -> str:
    """The origin as this process's delegation token spells it.

    hdfs-native 0.14 finds a token only under the URL's own `host:port`, and Java files it under the address.
    """
    tokens = os.environ.get("HADOOP_TOKEN_FILE_LOCATION")
    host, _, port = origin.removeprefix("hdfs://").partition(":")
    if tokens and port:
        with suppress(OSError):
            service = f"{socket.gethostbyname(host)}:{port}"
            if service.encode() in Path(tokens).read_bytes():
                return f"hdfs://{service}"
    return origin


def _properties(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    try:
        root = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise UserError(f"Hadoop's {file} is not valid XML: {error}") from None
    properties: dict[str, str] = {}
    for entry in root:
        if entry.tag == _INCLUDE:
            properties |= _properties(file.parent / entry.get("href", ""))
        elif entry.tag == "property":
            properties[entry.findtext("name", "").strip()] = entry.findtext("value", "").strip()
    return properties
