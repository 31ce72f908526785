"""Which versions, of any model, used a picture."""

import unicodedata
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline.artifacts.classifier import TRAINED_ON
from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.artifacts.registry import Registry, model_names
from imagepipeline.artifacts.versions import Version
from imagepipeline_data.credentials import public_url
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.listing import public_keys
from imagepipeline_data.storage import Location, Store
from imagepipeline_data.storage.damage import Damaged
from imagepipeline_data.storage.documents import Json, read_table

INHERITED = "warm start"


def uses_of(store: Store, picture: str) -> tuple[list[Json], list[Damaged]]:
    """Returns the uses, and the damage that kept some models from being searched.

    `picture` is a file, which is known by its content, or else a key, a page or a `sha1`.
    """
    versions, damages = [], []
    for name in model_names(store):
        try:
            versions += [_with_readable_lists(version) for version in Registry(store, name).versions()]
        except Damaged as damage:
            damages.append(with_way_out(damage))
    return _uses_in(versions, picture), damages


def _with_readable_lists(version: Version) -> Version:
    version.manifest([])
    _trained_on(version)
    return version


def _trained_on(version: Version) -> pa.Table:
    """Reads no fingerprints, so a damaged ledger does not stop a search."""
    return read_table(version.folder / TRAINED_ON, ["sha1"])


def _uses_in(versions: list[Version], picture: str) -> list[Json]:
    sha1s = set(_content_hash(picture)) or {
        sha1 for version in versions for sha1 in _hashes_by_name(version, picture)
    }
    if not sha1s:
        return []
    uses, is_wanted = [], pc.field("sha1").isin(sorted(sha1s))
    for version in versions:
        rows = _manifest(version, ["key", "label", "split", "sha1"]).filter(is_wanted)
        found = rows.to_pylist()
        trained_on = _trained_on(version).filter(is_wanted)["sha1"].to_pylist()
        for sha1 in sorted(set(trained_on) - {row["sha1"] for row in found if row["split"] != "test"}):
            found.append({"key": None, "label": None, "split": INHERITED, "sha1": sha1})
        uses += [{"name": version.name, "version": version.number, **row} for row in found]
    return uses


def _manifest(version: Version, columns: list[str]) -> pa.Table:
    """The keys of older versions may have a URL's credentials."""
    rows = version.manifest(columns)
    return rows.set_column(rows.column_names.index("key"), "key", public_keys(rows["key"]))


def _content_hash(picture: str) -> Iterator[str]:
    if not picture.startswith(("http://", "https://")):
        file = Location.parse(picture)
        if (entry := file.stat()) and not entry.is_folder:
            yield sha1_of(file.read_bytes())


def _hashes_by_name(version: Version, name: str) -> list[str]:
    rows, name = _manifest(version, ["key", "page", "sha1"]), unicodedata.normalize("NFC", name)
    is_key = pc.field("key") == public_url(name)
    named = is_key | (pc.field("page") == name) | (pc.field("sha1") == name.lower())
    return rows.filter(named)["sha1"].to_pylist()
