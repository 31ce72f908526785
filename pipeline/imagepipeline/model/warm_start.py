"""Loads earlier weights into a network by name, and lists what it took and what it left."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import keras

from imagepipeline.model.origins import Origin
from imagepipeline.model.variables import Stored, Weight, read_variables, weights_of
from imagepipeline_data.errors import UserError, some_of

log = logging.getLogger(__name__)


@dataclass
class Transfer:
    loaded: dict[str, str] = field(default_factory=dict)
    """Each weight that was loaded, with its name at the origin."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each weight that keeps its initial value, with the reason."""
    unused: list[str] = field(default_factory=list)
    """What else the origin holds."""


def warm_start(
    network: keras.Model, origin: Origin, classes: Sequence[str]
) -> tuple[Transfer, list[keras.Variable]]:
    """Returns the account of the transfer, and the variables that it set."""
    stored, weights, transfer = read_variables(origin), weights_of(network), Transfer()
    by_ending, taken, loaded = _by_ending(stored), set[int](), []
    # With as many classes as before but other ones, the last layer's shape would fit and its meaning not.
    has_other_classes = origin.classifier is not None and origin.classifier.classes != tuple(classes)
    for weight in weights:
        wanted = _names_for(weight, origin.names)
        matches = [each for name in wanted for each in by_ending.get(name, ())]
        # Nested models may each have a layer of this name. They pair up in order.
        match = next((each for each in matches if id(each) not in taken), None)
        if match is None:
            transfer.skipped[weight.name] = f"the origin has no {wanted[0]}"
        elif match.value.shape != (shape := tuple(weight.variable.shape)):
            transfer.skipped[weight.name] = f"its shape is {shape}, and {match.value.shape} at the origin"
        elif has_other_classes and weight.layer == weights[-1].layer:
            transfer.skipped[weight.name] = "the origin has other classes"
        else:
            weight.variable.assign(match.value)
            transfer.loaded[weight.name] = match.name
            taken.add(id(match))
            loaded.append(weight.variable)
    transfer.unused = [each.name for each in stored if id(each) not in taken]
    _report(transfer, origin)
    return transfer, loaded


def _by_ending(stored: Sequence[Stored]) -> dict[str, list[Stored]]:
    """`net/dense/kernel` is also found as `dense/kernel`. Shorter names come first."""
    found = defaultdict(list)
    for each in sorted(stored, key=lambda each: each.name.count("/")):
        for parts in (each.name.split("/"), each.alias.split("/")):
            for start in range(len(parts)):
                found["/".join(parts[start:])].append(each)
    return found


def _names_for(weight: Weight, renamed: Mapping[str, str]) -> list[str]:
    names = [weight.name, f"{weight.layer}/{weight.position}"]
    if weight.variable.name == "kernel":
        names.append(f"{weight.layer}/depthwise_kernel")  # Keras 2's name for it in a DepthwiseConv2D.
    return [renamed[name] for name in names if name in renamed] or names


def _report(transfer: Transfer, origin: Origin) -> None:
    skipped = [f"{name} ({reason})" for name, reason in transfer.skipped.items()]
    if not transfer.loaded:
        raise UserError(
            f"model.warm_start loads nothing from {origin.path}. It skipped {some_of(skipped, 3)}. "
            f"The origin holds {some_of(transfer.unused, 3)}. Map the names with model.warm_start.names."
        )
    log.info("Warm start from %s loaded %s", origin.path, some_of(transfer.loaded, 3))
    if skipped:
        log.info("Warm start skipped %s", some_of(skipped, 10))
