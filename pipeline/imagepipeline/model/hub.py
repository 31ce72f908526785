"""Downloads from Hugging Face, and tells it nothing but which files are wanted."""

import shutil
from pathlib import Path

from imagepipeline_data.errors import UserError

_HEADERS = {"user-agent": "imagepipeline"}  # The library's own names this host's versions.


def download_from_hugging_face(handle: str, with_weights: bool, folder: Path) -> None:
    from huggingface_hub import constants, errors, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = (
        True  # Keras may have imported it, and it reads the environment once.
    )
    patterns = ["*.json", "*.safetensors", "*.weights.h5"] if with_weights else ["*.json"]
    repository, _, revision = handle.removeprefix("hf://").partition("@")
    try:
        snapshot = Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=patterns, headers=_HEADERS
            )
        )
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise UserError(
            f'model.backbone: Hugging Face has no model "{handle}" that this user may read. '
            "Write it as hf://OWNER/MODEL[@REVISION], and set HF_TOKEN if it is private or gated."
        ) from None
    for pattern in patterns:
        for file in snapshot.glob(pattern):
            shutil.copyfile(file, folder / file.name)
