"""Labels, keys and split names as people write them."""

import math
import re
import unicodedata
from typing import Any

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "validate", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FILLERS = "sets?|data(?:sets?)?|images?|imgs?|pics?|pictures?|photos?|files?|folders?|dir|splits?|samples?"
_SPLIT_NAME = re.compile(rf"(?:^|(?<= ))({'|'.join(SPLIT_WORDS)})(?:{_FILLERS})?(?= |$)")
_PARTS = f"batch|part|shard|chunk|volume|vol|disk|upload|export|{_FILLERS}"
_ANNOTATIONS = (
    "annotations?|annos?|labels|lists|meta(?:data)?|splits|imagesets|masks|segmentations?|groundtruths?|gt"
)
PICTURE_SUFFIX = r"\.(?:jpe?g|jfif|png|gif|webp|tiff?|bmp|ppm|pgm|heic|avif|svg)"


def text_of(cell: Any) -> str | None:
    """A cell as a person would write it, or None for a blank one. Text such as `NA` or `007` stays text."""
    if isinstance(cell, list | tuple | dict):
        raise ValueError(f"{cell} is not a single value.")
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    elif isinstance(cell, bool):
        cell = str(cell).lower()
    elif isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = str(cell).encode(errors="replace").decode()  # JSON can spell half a character.
    text = text.strip(" \t\r\n\0\xa0\u200b\ufeff\u3000")
    return text if text.strip() else None


def label_from(text: str) -> str:
    """One spelling for the two ways that Unicode writes an accent, without stray spaces."""
    return unicodedata.normalize("NFC", text).strip()


def without_apostrophe(cell: str) -> str:
    """Removes the mark with which our sheets keep a spreadsheet from running a cell as a formula."""
    return re.sub("^'(?=[-=+@\t\r])", "", cell)


def words_in(name: str) -> list[str]:
    """The words of a name such as `PatientID` or `seq_id2`, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def names_a_picture(text: str) -> bool:
    """Whether a path or URL ends in one of the usual suffixes."""
    return bool(re.search(rf"{PICTURE_SUFFIX}(?:\?\S*)?$", text, re.IGNORECASE))


def stem_of(path: str) -> str:
    """A file's name without its suffix. `1.jpg.json` has the stem of `1.jpg`."""
    name = path.rpartition("/")[2]
    return re.sub(rf"(?i){PICTURE_SUFFIX}$", "", name.rpartition(".")[0] or name)


def split_in(name: str) -> tuple[str, str] | None:
    """The split that a name such as `seg_train` or `Test Images` has in it, and its other telling words."""
    words = " ".join(words_in(name))
    if len(found := _SPLIT_NAME.findall(words)) != 1:
        return None
    rest = (word for word in _SPLIT_NAME.sub("", words).split() if not re.fullmatch(_FILLERS, word))
    return SPLIT_WORDS[found[0]], " ".join(rest)


def split_of_path(path: str) -> str | None:
    """The split that the innermost such name gives, as in `data/train-00001.parquet` or `test/0.parquet`."""
    return next((found[0] for name in reversed(path.split("/")) if (found := split_in(name))), None)


def is_part(name: str) -> bool:
    """Whether a folder is named like `batch0` or `images_002`, which no class is."""
    return bool(re.fullmatch(rf"(?:[\W_]*(?:{_PARTS}))+[\W_]*\d*", name, re.IGNORECASE))


def holds_annotations(name: str) -> bool:
    """Whether a folder is named like one that says something about the pictures of another."""
    return bool(re.fullmatch(_ANNOTATIONS, "".join(words_in(name))))
