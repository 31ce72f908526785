"""What a process that inherits no environment needs to open a run: the way into S3, and the secrets' key."""

import os

from imagepipeline.artifacts.runs import Run
from imagepipeline_data.storage.private import KEY_VARIABLE


def access_variables(run: Run, *, reads_s3: bool = False) -> dict[str, str]:
    """Hands on nothing of S3 unless the store or a setting is there, or `reads_s3` says that pictures are."""
    variables = {KEY_VARIABLE: key} if (key := os.environ.get(KEY_VARIABLE)) else {}
    if reads_s3 or run.store.root.is_on_s3 or '"s3://' in run.job.model_dump_json():
        from imagepipeline_data.storage.s3.client import client, explained

        with explained("S3"):
            variables |= client().variables()
    return variables
