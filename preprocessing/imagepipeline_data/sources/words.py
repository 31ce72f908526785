"""Labels, keys and split names as people write them."""

import unicodedata

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "validate", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def label_from(text: str) -> str:
    """One spelling for the two ways that Unicode writes an accent, without stray spaces."""
    return unicodedata.normalize("NFC", text).strip()
