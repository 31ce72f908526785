"""The command line, and the one place where errors become messages and exit codes."""

import errno
import os
import resource
import signal
import sys
from collections.abc import Callable

import typer

from imagepipeline.artifacts.healing import with_way_out
from imagepipeline.cli import (
    compare,
    doctor,
    explain,
    gc,
    models,
    pick,
    predict,
    preview,
    review,
    run,
    score,
    serve,
    verify,
    worker,
)
from imagepipeline.cli.group import Commands, common_options
from imagepipeline.cli.options import examples
from imagepipeline.extras import EXTRAS
from imagepipeline.logs import start_logging
from imagepipeline.startup import tune_process
from imagepipeline_data.errors import RetriableError, UserError
from imagepipeline_data.storage.damage import Damaged

app = typer.Typer(
    help="Labelled pictures in, an image classifier that is safe to deploy out.",
    epilog=examples("run photos/", "predict photos new.jpg", "serve photos"),
    cls=Commands,
    callback=common_options,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
_EXAMPLES: dict[Callable[..., None], list[str]] = {
    run.run: ["photos/", "job.yaml --set model.backbone=resnet18 --until train"],
    compare.compare: ["photos/ --minutes 10", "photos/ --vary image.size=112,154,224"],
    predict.predict: ["flowers rose.jpg uploads/"],
    explain.explain: ["flowers rose.jpg --out why.html"],
    score.score: ["flowers uploads/ --out scores.csv"],
    pick.pick: [
        "flowers unlabelled/ --count 50 --out round1.csv",
        "birds unsorted/ --classes heron,stork --count 20 --out round1.csv",
    ],
    review.review: ["flowers", "flowers round1.csv --port 9000"],
    serve.serve: ["flowers --port 8080"],
    preview.preview: ["waders.yaml"],
    doctor.doctor: ["job.yaml"],
    gc.gc: ["--dry-run"],
    verify.verify: ["flowers --repair"],
    run.stage: ["ingest job.yaml", "preprocess RUN"],
    worker.worker: ["TASK --host node2"],
}
for command, arguments in _EXAMPLES.items():
    app.command(epilog=examples(*(f"{command.__name__} {each}" for each in arguments)))(command)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)(run.up)
app.add_typer(models.app, name="models")


def main() -> None:
    tune_process()
    start_logging()
    run_app(app, "imagepipeline")


def run_app(program: typer.Typer, name: str) -> None:
    # Schedulers stop a task with SIGTERM. It gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        program(prog_name=name)
    except Exception as error:
        if (explained := _explain(error)) is None:
            raise
        print(f"Error: {explained}", file=sys.stderr)
        sys.exit(2 if isinstance(explained, UserError) else 1)


def _explain(error: Exception) -> UserError | RetriableError | None:
    """Returns the error to show the user, or None for what may be a bug and deserves its traceback."""
    match error:
        case Damaged():
            return with_way_out(error)
        case UserError() | RetriableError():
            return error
        case ModuleNotFoundError(name=str(name)) if name in EXTRAS:
            return UserError(
                f"{sys.executable} lacks {name}. Install ImagePipeline with its `{EXTRAS[name]}` extra."
            )
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return RetriableError(
                f"The disk is full ({error}). Free some, as `imagepipeline gc` does, and run again."
            )
        case OSError(errno=errno.EACCES | errno.EROFS | errno.ENOTDIR, filename=str(path)):
            return UserError(f"Cannot use {path}: {error.strerror}. Fix that, or give another path.")
    return _lack_of_room(error)


def _lack_of_room(error: Exception) -> UserError | RetriableError | None:
    """Native libraries report a full disk or a limit on memory only in the text of their own errors."""
    if os.strerror(errno.ENOSPC) in str(error):
        return RetriableError(
            f"The disk is full, in the store or in TMPDIR ({str(error).strip()[:300]}). "
            "Free some, and run again."
        )
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    signs = ("failed to map segment", "Cannot allocate memory", "can't start new thread", "bad_alloc")
    if limit != resource.RLIM_INFINITY and (
        isinstance(error, MemoryError) or any(each in str(error) for each in signs)
    ):
        return UserError(
            f"This process may map only {limit / 2**30:.1f} GiB of virtual memory, and TensorFlow maps far "
            "more than it uses. Lift `ulimit -v`, and limit memory with a cgroup instead."
        )
    return None
