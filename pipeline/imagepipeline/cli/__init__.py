"""The command line, and the one place where errors become messages and exit codes."""

import importlib.util
import signal
import sys

import typer

from imagepipeline.cli import run
from imagepipeline.logs import start_logging
from imagepipeline_data.errors import RetriableError, UserError

app = typer.Typer(
    help="Labelled pictures in, an image classifier that is safe to deploy out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
for _name in ("predict", "score", "preview", "doctor", "gc", "models", "worker"):
    if importlib.util.find_spec(f"{__name__}.{_name}"):
        _module = importlib.import_module(f"{__name__}.{_name}")
        if _name == "models":
            app.add_typer(_module.app, name="models")
        else:
            app.command(_name)(getattr(_module, _name))
app.command()(run.stage)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)(run.up)


def main() -> None:
    start_logging()
    # Schedulers stop a task with SIGTERM. It gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="imagepipeline")
    except (UserError, RetriableError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
