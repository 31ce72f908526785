"""Class names that are probably not what the source's maker meant: slips, non-classes and lists."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from imagepipeline_data.errors import counted, some_of
from imagepipeline_data.sources.doubts import Doubt, Way
from imagepipeline_data.sources.labelling import Labelling
from imagepipeline_data.sources.labels import renamed
from imagepipeline_data.sources.listing import Listing, Request
from imagepipeline_data.sources.words import words_in

_NO_CLASS = re.compile(
    "no(?:label|annotation)s?|(?:un|not|notyet|non)(?:labell?ed|annotated)(?:images|data)?"
    "|to(?:be)?(?:label|tag|annotate|sort)(?:l?e?d|ged)?|needslabels?"
)
_PERHAPS_NO_CLASS = re.compile(
    "(?:un|not)(?:classified|categori[sz]ed|sorted|assigned|reviewed)|todo|toreview|tbd|[?]+"
    "|(?:missing|without)labels?|notags?|(?:un|not|notyet|non)tagged(?:images|data)?"  # Bottles, or cattle.
)
_LETTERS_OF_A_SYMBOL = 2  # Case may be all that tells `A` from `a`, or `Co` from `CO`.
_MOST_NAMED = 8
_LEAST_PICTURES = 3  # A smaller class cannot fill the splits, so a version may lack it.


def to_keep(classes: list[str]) -> Way:
    patterns = classes if len(classes) <= _MOST_NAMED else ["*"]
    return "If that is meant", f"source.keep: {json.dumps(patterns, ensure_ascii=False)}"


def with_one_spelling(records: pa.Table, rename: Mapping[str, str], request: Request) -> Listing:
    """Merges classes such as `daisy` and `Daisy`, under the model's spelling or else the commonest."""
    sizes, known = class_sizes(records, request.labelling), request.precedent.classes
    spellings = defaultdict(list)
    for name in dict.fromkeys([*sizes, *known]):
        spellings[_plain(name)].append(name)
    merged, doubts = {}, []
    for names in (each for each in spellings.values() if len(each) > 1):
        meant = min(names, key=lambda n: (n not in known, n not in rename.values(), -sizes[n], n.swapcase()))
        for name in names:
            is_named = name in rename or name in rename.values() or request.is_as_meant(name)
            if name == meant or not sizes[name] or is_named or request.is_as_meant(meant):
                continue
            merge = f"source.rename: {json.dumps({name: rename.get(meant, meant)}, ensure_ascii=False)}"
            problem = f'The classes "{meant}" and "{name}" differ only in how they are written.'
            ways = [("If they are one class", merge), to_keep([meant, name])]
            doubt = Doubt(f"spelling:{_plain(name)}", problem, ways, evidence([name], sizes))
            is_symbol = name.isalpha() and len(name) <= _LETTERS_OF_A_SYMBOL and sizes[meant]
            if is_symbol or (request.precedent.keeps(doubt) and _is_old(name, sizes, request)):
                doubts.append(doubt)
            else:
                merged[name] = meant
    pairs = some_of([f'"{name}" for "{meant}"' for name, meant in merged.items()])
    notes = (f"Took {pairs}. To keep such classes apart, list them in source.keep.",) if merged else ()
    return Listing(renamed(records, merged, request.labelling), notes, doubts=tuple(doubts))


def without_non_classes(records: pa.Table, rename: Mapping[str, str], request: Request) -> Listing:
    """Leaves out the pictures of a class such as `no_label`, and asks about one such as `unsorted`."""
    listing, labelling = Listing(records), request.labelling
    for name, size in (sizes := class_sizes(records, labelling)).items():
        words = "".join(words_in(name)) or name
        is_sure = _NO_CLASS.fullmatch(words)
        if not (is_sure or _PERHAPS_NO_CLASS.fullmatch(words)) or name in rename or request.is_as_meant(name):
            continue
        problem = f'The class "{name}" sounds like pictures that nobody has labelled.'
        ways = [("To leave them out", "name their folder in source.folder.ignore, or them in source.exclude")]
        doubt = Doubt(f"class:{name}", problem, [*ways, to_keep([name])], evidence([name], sizes))
        if not is_sure or request.precedent.keeps(doubt):
            listing = listing.doubting(doubt)
            continue
        labelled = listing.records.filter(pc.not_equal(listing.records["label"], name).fill_null(True))
        note = f'Left out {counted(size, "picture")} of "{name}". If that is a class, list it in source.keep.'
        listing = listing.then(Listing(renamed(labelled, {name: None}, labelling), (note,)))
    return listing


def doubts_about_lists(records: pa.Table, request: Request) -> Iterator[Doubt]:
    """Asks about labels such as `glass;metal`, in records that have their final names."""
    sizes = class_sizes(records, request.labelling)
    if lists := [name for name in _compounds(sizes) if not request.is_as_meant(name)]:
        mark = next(filter(None, (re.search("[;|,+&]", name) for name in lists)), " ")[0]
        settings = ["task: multi_label"] if request.labelling.is_exclusive else []
        settings += [] if mark == ";" else [f'source.separator: "{mark}"']
        named = some_of([f'"{name}"' for name in lists])
        yield Doubt(
            "lists of labels",
            f"Some labels are made of other labels, and each would be a class of its own: {named}.",
            [("If a picture has several labels", ", and ".join(settings)), to_keep(lists)],
            evidence(lists, sizes),
        )


def class_sizes(records: pa.Table, labelling: Labelling) -> Counter[str]:
    counts = pc.value_counts(labelling.members(records["label"]).names.drop_null())
    return Counter({each["values"]: each["counts"] for each in counts.to_pylist()})


def evidence(names: Iterable[str], sizes: Counter[str]) -> list[str]:
    """Returns those of the classes that a model would have if it had been trained on them."""
    return [name for name in names if sizes[name] >= _LEAST_PICTURES]


def _is_old(name: str, sizes: Counter[str], request: Request) -> bool:
    """A model that keeps two spellings apart does not gain a third."""
    return name in request.precedent.classes or sizes[name] < _LEAST_PICTURES


def _plain(name: str) -> str:
    """Returns what is left without case and spacing. `1-2` is not `12`, nor is `B-` the same as `B`."""
    name = unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(".")
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])", "", " ".join(name.split()))


def _compounds(classes: Iterable[str]) -> list[str]:
    """With spaces, `golden retriever` is not one, though `retriever` exists."""
    known, found = set(classes), []
    orders: dict[frozenset[str], list[str]] = defaultdict(list)
    for label in sorted(known):
        listed = [part for each in re.split(r"[;|,+&]", label) if (part := each.strip(" []'\""))]
        words = label.split()
        if (len(listed) > 1 and (known & {*listed} or re.search("[;|]", label))) or (
            len(words) > 1 and known >= {*words}
        ):
            found.append(label)
        orders[frozenset(listed if len(listed) > 1 else words)].append(label)
    reordered = (label for labels in orders.values() if len(labels) > 1 for label in labels)
    return list(dict.fromkeys([*found, *reordered]))
