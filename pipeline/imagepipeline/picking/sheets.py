"""What `pick` writes: a CSV file or Label Studio's tasks, and a copy of each picture that has no file."""

import io
import json
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pyarrow as pa
from PIL import Image

from imagepipeline.inference.output import check_writable, drafted, real_place
from imagepipeline.spec import Job
from imagepipeline.spreadsheets import write_csv
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.corrections.rounds import read_round
from imagepipeline_data.sources.dialects.label_studio import LOCAL_FILES
from imagepipeline_data.sources.hashes import sha1_of
from imagepipeline_data.sources.labelling import SEVERAL_LABELS, Labelling
from imagepipeline_data.sources.listing import Record, records_of
from imagepipeline_data.sources.readers import read_pictures
from imagepipeline_data.storage import Location, Store

_HEADER = ("key", "label", "suggested", "score", "path", "sha1")
_STARTS = (f"{','.join(_HEADER)}\r\n".encode("utf-8-sig"), b'[\n {\n  "data"')
"""How our own files begin."""
_CONTROL, _IMAGE = "choice", "image"  # As in Label Studio's template for classifying pictures.


class Pick(NamedTuple):
    key: str
    sha1: str
    path: str
    suggested: str | None = None
    score: float | None = None


class PictureLink(NamedTuple):
    """Where a person can open a picture, and the `sha1` of what is there."""

    path: str
    sha1: str


def check_out(out: Location, store: Store, job: Job) -> None:
    """Refuses a bad --out at once. `job` is the one that trains the model."""
    check_writable(out, store, (".csv", ".json"))
    _refuse_to_lose_labels(out)
    place = real_place(out)
    folder, rounds = job.source.folder, (real_place(Location.parse(each)) for each in job.source.corrections)
    if folder and place.is_within(real_place(Location.parse(folder.path))) and place.parent not in rounds:
        raise UserError(
            f'--out {out} lies in the source of "{job.name}", where it would be taken for the list of all '
            "its labels. Name a file outside that folder."
        )


def places_of(records: pa.Table, out: Location) -> dict[str, PictureLink]:
    """Returns each record's place by its `sha1`. One inside a table or an archive is copied beside `out`."""
    paths = list(map(_own_path, records_of(records)))
    places = {
        sha1: PictureLink(path, sha1)
        for sha1, path in zip(records["sha1"].to_pylist(), paths, strict=True)
        if path
    }
    inside = records.filter(pa.array([path is None for path in paths]))
    for record, data in zip(records_of(inside), read_pictures(inside), strict=True):
        if not isinstance(data, bytes):
            raise UserError(f'"{record.key}" cannot be copied out of the pool: {data}. Pick again.')
        data, suffix = _viewable(data)
        copy = out.parent / f"{out.name.rpartition('.')[0]}_pictures/{record.sha1}.{suffix}"
        with drafted(copy) as draft:
            draft.write_bytes(data)
        places[str(record.sha1)] = PictureLink(copy.uri, sha1_of(data))
    return places


def write(picks: Sequence[Pick], out: Location, model: str, labelling: Labelling) -> None:
    _refuse_to_lose_labels(out)  # Again, since scoring a pool can take hours.
    with drafted(out) as draft:
        if out.name.lower().endswith(".json"):
            tasks = [_task(pick, model, labelling) for pick in picks]
            draft.write_bytes(json.dumps(tasks, indent=1, ensure_ascii=False).encode())
        else:
            write_csv(draft, pa.Table.from_pylist(list(map(_row, picks))).select(_HEADER))


def label_config(classes: Sequence[str], labelling: Labelling) -> str:
    """Returns the labelling interface that a Label Studio project needs for these tasks."""
    choices = "".join(f"<Choice value={quoteattr(label)}/>" for label in classes)
    several = "" if labelling.is_exclusive else ' choice="multiple"'
    return (
        f'<View><Image name="{_IMAGE}" value="${_IMAGE}"/>'
        f'<Choices name="{_CONTROL}" toName="{_IMAGE}"{several}>{choices}</Choices></View>'
    )


def _refuse_to_lose_labels(out: Location) -> None:
    """Only an earlier file of `pick`'s in which nobody has put a label may be replaced."""
    if not (entry := out.stat()):
        return
    if not entry.is_special:
        with out.open() as stream:
            is_ours = stream.read(64).startswith(_STARTS)
        if is_ours and not any(row.label for row in read_round(out, SEVERAL_LABELS).rows):
            return
    raise UserError(f"--out {out} exists, and may hold labels. Name a new file for each round.")


def _row(pick: Pick) -> dict[str, object]:
    """`label` stays blank, so that a guess which nobody has checked is never trained on."""
    return {**pick._asdict(), "label": None, "score": None if pick.score is None else round(pick.score, 3)}


def _task(pick: Pick, model: str, labelling: Labelling) -> dict[str, object]:
    address = LOCAL_FILES + quote(pick.path[1:]) if pick.path.startswith("/") else pick.path
    result = {
        "from_name": _CONTROL,
        "to_name": _IMAGE,
        "type": "choices",
        "value": {"choices": labelling.choices(pick.suggested or "").present},
    }
    return {
        "data": {_IMAGE: address, "key": pick.key, "sha1": pick.sha1},
        "predictions": []
        if pick.score is None
        else [{"model_version": model, "score": round(pick.score, 3), "result": [result]}],
    }


def _own_path(record: Record) -> str | None:
    if record.reader == "span" and record.key.lower().startswith(("http://", "https://")):
        return None if record.page == "" else record.key
    is_file = record.reader == "file" and str(record.uri).startswith(("/", "hdfs://", "s3://"))
    return record.uri if is_file else None


def _viewable(data: bytes) -> tuple[bytes, str]:
    """Returns the picture and a suffix. Raw pixels become a PNG, and any other file stays as it is."""
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.format != "PPM" or image.mode not in ("L", "RGB"):
                return data, str(image.format).lower()
            image.save(png := io.BytesIO(), "PNG")
            return png.getvalue(), "png"
    except (OSError, Image.DecompressionBombError):
        return data, "svg" if b"<svg" in data[:4096] else "picture"
