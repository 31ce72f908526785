"""`imagepipeline doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from imagepipeline.cli.options import JsonOption, SetOption, StoreOption, print_json
from imagepipeline.spec.load import load_job, parse_job
from imagepipeline_data.storage import Store


def doctor(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="Default: a job with only the site's defaults.")
    ] = None,
    overrides: SetOption = None,
    store: StoreOption = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Instead, test this host's GPUs against its CPU, and time them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check whether this host is ready for a job. Exits with 2 if it is not."""
    from imagepipeline.doctor import examine, examine_gpus

    given = overrides or ()
    settings = load_job(job, given) if job else parse_job({"source": {"synthetic": True}}, given)
    findings = []
    for finding in examine_gpus() if gpu else examine(settings, Store.at(store)):
        findings.append(finding)
        if not as_json:
            status = "warn" if finding.warning else "ok" if finding.ok else "FAILED"
            print(f"{status:7}{finding.check:13}{finding.detail}", flush=True)
    is_ready = all(finding.ok for finding in findings)
    if as_json:
        print_json({"ready": is_ready, "checks": [asdict(finding) for finding in findings]})
    if not is_ready:
        raise typer.Exit(2)
