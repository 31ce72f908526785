"""The `predict` command."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated, Any

import typer

from imagepipeline.artifacts.novelty import NOVEL
from imagepipeline.cli.options import JsonOption, ModelArgument, StoreOption, VersionOption, printable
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
    telling = [next(results)]  # The first result, and the first that has an answer.

    def watched() -> Iterator[dict[str, Any]]:
        for result in chain(telling[:1], results):
            if "error" in telling[-1] and "error" not in result:
                telling.append(result)
            yield result

    (print_array if as_json else print_lines)(watched())
    refuse_if_none_was_read(telling)


def refuse_if_none_was_read(results: Sequence[dict[str, Any]]) -> None:
    if all("error" in each for each in results):
        first = results[0]
        raise UserError(f'No picture could be read. The first is "{first["image"]}": {first["error"]}.')


def print_array(results: Iterable[dict[str, Any]]) -> None:
    """One JSON value, with each element on a line as soon as it is known."""
    before = "[\n"
    for result in results:
        sys.stdout.write(before + json.dumps(result))
        sys.stdout.flush()
        before = ",\n"
    print("\n]")


def print_lines(
    results: Iterable[dict[str, Any]], more: Callable[[dict[str, Any]], list[str]] = lambda _: []
) -> None:
    """`more` gives the lines that go under an answer."""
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
        print(*map(printable, cells), sep="\t", flush=True)
        for line in [] if "error" in result else more(result):
            print(f"  {line}")
    if novel:
        log.warning("Unfamiliar to the model, with a novelty above %g: %s", NOVEL, some_of(novel))
