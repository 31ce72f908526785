"""The `predict` command."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated, Any

import typer

from imagepipeline.artifacts.novelty import NOVEL
from imagepipeline.cli.options import JsonOption, ModelArgument, StoreOption, VersionOption
from imagepipeline_data.errors import UserError, some_of
from imagepipeline_data.storage import Store

log = logging.getLogger(__name__)


def predict(
    name: ModelArgument,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Picture files, or folders.")],
    store: StoreOption = None,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Classify pictures with a promoted model, or an exported one."""
    from imagepipeline.inference.predict import list_files, predict_files
    from imagepipeline.inference.releases import Release

    results = predict_files(Release.find(name, version, store), list_files(images, Store.at(store)))
    first = next(results)
    is_any_read = False

    def watched() -> Iterator[dict[str, Any]]:
        nonlocal is_any_read
        for result in chain([first], results):
            is_any_read |= "error" not in result
            yield result

    (_print_array if as_json else _print_lines)(watched())
    if not is_any_read:
        raise UserError(f'No picture could be read. The first is "{first["image"]}": {first["error"]}.')


def _print_array(results: Iterable[dict[str, Any]]) -> None:
    """One JSON value, with each element on a line as soon as it is known."""
    before = "[\n"
    for result in results:
        sys.stdout.write(before + json.dumps(result))
        sys.stdout.flush()
        before = ",\n"
    print("\n]")


def _print_lines(results: Iterable[dict[str, Any]]) -> None:
    novel = []
    for result in results:
        if (result.get("novelty") or 0) > NOVEL:
            novel.append(json.dumps(result["image"], ensure_ascii=False))
        if "error" in result:
            cells = [result["image"], "error", result["error"]]
        else:
            words, scores = result.get("labels") or [result["label"]], result["scores"]
            told = (f"{scores.get(word, max(scores.values())):.3f}" for word in words)
            cells = [result["image"], ";".join(words), ";".join(told)]
        # A tab, a line end or a terminal's escape code in a name stays text.
        print(*(cell if cell.isprintable() else json.dumps(cell) for cell in cells), sep="\t", flush=True)
    if novel:
        log.warning("Unfamiliar to the model, with a novelty above %g: %s", NOVEL, some_of(novel))
