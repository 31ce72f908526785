"""Downloads from Hugging Face, and tells it nothing but which files are wanted."""

import logging
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from imagepipeline_data.errors import UserError

_HEADERS = {"user-agent": "imagepipeline"}  # The library's own names this host's versions.
PINNED = {
    "hf://facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "hf://facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "hf://google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "hf://google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "hf://timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "hf://timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
"""The commits of the named backbones. No key holds them, so a store keeps the weights that it has."""

log = logging.getLogger(__name__)


def download_from_hugging_face(handle: str, with_weights: bool, folder: Path) -> str:
    """Returns the commit that the files are from."""
    from huggingface_hub import constants, errors

    # Keras may have imported it, and it reads the environment once.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    patterns = ["*.json", "*.safetensors", "*.weights.h5", "tokenizer.model"] if with_weights else ["*.json"]
    try:
        snapshot = _snapshot(handle, patterns)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        at = f" at commit {PINNED[handle]}" if handle in PINNED else ""
        raise UserError(
            f'model.backbone: Hugging Face has no model "{handle}"{at} that this user may read. '
            "Write it as hf://OWNER/MODEL[@REVISION], and set HF_TOKEN if it is private or gated."
        ) from None
    for pattern in patterns:
        for file in snapshot.glob(pattern):
            shutil.copyfile(file, folder / file.name)
    return snapshot.name


def _snapshot(handle: str, patterns: list[str]) -> Path:
    """Without a network, a host that has only another commit in its cache goes on with that."""
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = handle.removeprefix("hf://").partition("@")
    download = partial(snapshot_download, repository, allow_patterns=patterns, headers=_HEADERS)
    try:
        return Path(download(revision=revision or PINNED.get(handle)))
    except errors.LocalEntryNotFoundError:
        if handle in PINNED:
            with suppress(errors.LocalEntryNotFoundError):
                cached = Path(download(local_files_only=True))
                log.warning(
                    "Commit %s of %s cannot be fetched, so the store gets %s from this host's cache",
                    *(PINNED[handle], handle, cached.name),
                )
                return cached
        raise
