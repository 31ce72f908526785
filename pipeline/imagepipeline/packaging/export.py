"""Takes a version out of the store. What lists or shows pictures goes along only when it is asked for."""

import tempfile
import uuid
from collections.abc import Collection
from pathlib import Path

from imagepipeline.artifacts.classifier import (
    BACKBONE_ONNX,
    DESCRIPTION,
    EXPORTED,
    HEAD_ONNX,
    INT8,
    MODEL,
    ONNX,
    TRAINED_ON,
    WARM_START_HEAD,
    Classifier,
)
from imagepipeline.artifacts.conversions import Converted, NotConvertible, find_converted, int8_of
from imagepipeline.artifacts.evaluations import LINKED_FROM_REPORT, REPORT
from imagepipeline.artifacts.novelty import NOVELTY
from imagepipeline.artifacts.versions import ATTRIBUTION, CARD, Version
from imagepipeline.packaging.card import exported_card
from imagepipeline.packaging.forms import FORMS, Forms, write_forms
from imagepipeline.packaging.versions import code_version
from imagepipeline.runtime.converting import write_conversion
from imagepipeline.runtime.hardware import has_openvino
from imagepipeline.spreadsheets import write_csv
from imagepipeline_data.credentials import without_credentials
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.listing import public_keys
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.documents import write_table
from imagepipeline_data.storage.outputs import Output, write_summary

_CREDITS = ["key", "page", "author", "licence", "label", "split", "sha1"]


def export(
    version: Version, target: Location, forms: Collection[str] = FORMS, *, with_records: bool = False
) -> Forms:
    """A new folder appears whole or not at all. In an existing one, and on S3, `version.json` comes last."""
    entry = target.stat()
    if entry and (not entry.is_folder or target.entries()):
        raise UserError(f"{target} is in the way. Name a folder that is empty or does not exist yet.")
    version.check(quick=True)
    file_by_file = entry or target.is_on_s3
    draft = (target if file_by_file else target.parent) / f".{target.name}-{uuid.uuid4().hex}"
    try:
        with draft.local_draft() as folder:
            if with_records:
                _write_records(version, Location.parse(folder))
            written = _write_model(version, [FORMS[form] for form in FORMS if form in forms], folder)
        if file_by_file:
            for child in sorted(draft.entries(), key=lambda each: each.name == EXPORTED):
                (draft / child.name).publish(target / child.name)
        elif not draft.publish(target):
            raise UserError(f"{target} appeared during the export. Name another folder.")
    finally:
        draft.remove()
    return written


def public_text(files: Output, name: str) -> bytes:
    """Returns a report or a CSV file. Those of format 2 may have passwords and signatures in their URLs."""
    return without_credentials(files.read_bytes(name).decode()).encode()


def _write_model(version: Version, names: list[str], path: Path) -> Forms:
    classifier, folder = version.classifier, Location.parse(path)
    for name in filter(version.files.has, (DESCRIPTION, NOVELTY)):
        version.files.copy_to(name, folder / name)
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        converted = _converted(classifier, Location.parse(scratch))
        if isinstance(converted, NotConvertible) and MODEL not in names:  # It is what `load` then runs.
            names = [*names, MODEL]
        if has_openvino():
            forms = write_forms(version, converted, names, path)
        else:
            forms = Forms(left_out=dict.fromkeys(names, "Writing it needs the `train` extra."))
        if classifier.quantized_from or not forms.agreement.keys() & {ONNX, MODEL}:
            _write_what_load_runs(classifier, converted, folder, has_head=ONNX in forms.agreement)
    code = code_version()
    (folder / CARD).write_bytes(exported_card(version, forms, code, path).encode())
    agreement = {name: each.as_json() for name, each in forms.agreement.items()}
    write_summary(folder, version.describe() | vars(forms) | {"agreement": agreement}, EXPORTED)
    return forms


def _converted(classifier: Classifier, scratch: Location) -> Converted | NotConvertible:
    """Converts a version that the store has no conversion of. Whoever exports may not write to the store."""
    if found := find_converted(classifier):
        return found
    try:
        write_conversion(classifier, scratch, with_backbone=not classifier.quantized_from)
    except NotConvertible as refusal:
        return refusal
    except ModuleNotFoundError as error:
        raise UserError(
            f"This version has no ONNX form, so exporting it needs {error.name}. Install the `train` extra."
        ) from None
    return find_converted(classifier, Output(scratch, {}, None)) or NotConvertible("it has no backbone")


def _write_what_load_runs(
    classifier: Classifier, converted: Converted | NotConvertible, folder: Location, *, has_head: bool
) -> None:
    """Whichever forms it has, `load` and `serve` give the answers that were scored."""
    if int8 := int8_of(classifier):
        int8.files.copy_to(INT8, folder / INT8)
    if isinstance(converted, Converted):
        if not int8:
            converted.backbone.files.copy_to(converted.backbone.name, folder / BACKBONE_ONNX)
        if not has_head:
            converted.head.files.copy_to(converted.head.name, folder / HEAD_ONNX)


def _write_records(version: Version, folder: Location) -> None:
    credits = version.manifest(_CREDITS)
    write_csv(folder / ATTRIBUTION, credits.set_column(0, "key", public_keys(credits["key"])).sort_by("key"))
    write_table(folder / TRAINED_ON, version.classifier.trained_on())
    if version.files.has(WARM_START_HEAD):
        version.files.copy_to(WARM_START_HEAD, folder / WARM_START_HEAD)
    verdict = Output.open(version.report.parent)
    for name in (REPORT, *filter(verdict.has, LINKED_FROM_REPORT)):  # A repair may have dropped one.
        (folder / name).write_bytes(public_text(verdict, name))
