"""Guards the places where we rely on a library's private API.

Reading a private name that has moved fails by itself. Replacing one does not: the replacement is simply
never called. Each library that is used this way also has a version ceiling in pyproject.toml.
"""

from imagepipeline_data.errors import UserError


def require_internals(library: str, owner: object, *names: str) -> None:
    """Stops unless `owner` still has each of these attributes, which we are about to replace or rely on."""
    if moved := [name for name in names if not hasattr(owner, name)]:
        raise UserError(
            f"ImagePipeline relies on {library}'s `{moved[0]}`, which the installed {library} lacks. "
            "Install the versions in ImagePipeline's requirements.lock."
        )
