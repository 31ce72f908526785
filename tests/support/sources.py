"""Lists a source as ingest would, and reads its pictures back."""

import io

from imagepipeline_data.sources.catalogue import list_source
from imagepipeline_data.sources.labelling import ONE_LABEL
from imagepipeline_data.sources.listing import Request
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.sources.settings import SourceSettings
from tests.support.tiny import picture


def listed(store, *, labelled=True, labelling=ONE_LABEL, **source):
    settings = SourceSettings.model_validate(_plain(source))
    return list_source(settings, Request(store, "test", 32, labelled=labelled, labelling=labelling))


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if hasattr(value, "__fspath__") else value


def column(listing, name):
    """One column by key."""
    return dict(zip(listing.records["key"].to_pylist(), listing.records[name].to_pylist(), strict=True))


def contents(listing):
    """Each usable picture's bytes by key."""
    usable = listing.records.filter(listing.records["error"].is_null())
    return dict(zip(usable["key"].to_pylist(), read_pictures(usable), strict=True))


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(number):
    return encoded(picture("red", number))


def write_files(folder, names):
    """Gives each name a picture of its own."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(photo(number))
    return folder
