"""Reads the named arrays in a Keras model, a Keras file or a TensorFlow checkpoint."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from imagepipeline.artifacts.classifier import WARM_START_HEAD, read_head
from imagepipeline.model.network import load_model
from imagepipeline.model.origins import KERAS_SUFFIXES, Origin
from imagepipeline.model.own import root_cause
from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Stored(NamedTuple):
    name: str
    value: np.ndarray
    alias: str = ""
    """The variable's own name, where a checkpoint files it under its place among the objects."""


class Weight(NamedTuple):
    layer: str
    """Its layer's name, after those of the layers around it. Models around it do not count."""
    position: int
    """Among the layer's own weights."""
    variable: keras.Variable

    @property
    def name(self) -> str:
        return f"{self.layer}/{self.variable.name}"


def weights_of(model: keras.Model) -> list[Weight]:
    return list({id(weight.variable): weight for weight in _walk(model, ())}.values())


def _walk(layer: keras.Layer, around: tuple[str, ...]) -> Iterator[Weight]:
    is_model = isinstance(layer, keras.Model)
    path = () if is_model else (*around, layer.name)
    children = layer.layers if is_model else layer._layers  # Only models list theirs in public.
    inherited = {id(weight) for child in children for weight in child.weights}
    own = [weight for weight in layer.weights if id(weight) not in inherited]
    yield from (Weight("/".join(path), position, weight) for position, weight in enumerate(own))
    for child in children:
        yield from _walk(child, path)


def read_variables(origin: Origin) -> list[Stored]:
    try:
        if origin.classifier:
            model, files = load_model(origin.classifier), origin.classifier.files
            if files.has(WARM_START_HEAD):
                model.get_layer("head").set_weights(read_head(files, WARM_START_HEAD))
            return _variables_of(model)
        if origin.path.name.endswith(".keras"):
            with origin.path.local_copy() as file:
                return _variables_of(keras.saving.load_model(file, compile=False))
        if origin.path.name.endswith(KERAS_SUFFIXES):
            with origin.path.local_copy() as file, h5py.File(file) as root:
                return list(_read_group(root, ()))
        return _read_checkpoint(origin)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile, tf.errors.OpError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk or the store, not the file.
            raise
        raise UserError(f"model.warm_start: {origin.path} cannot be read: {root_cause(error)}") from None


def _variables_of(model: keras.Model) -> list[Stored]:
    return [Stored(each.name, each.variable.numpy()) for each in weights_of(model)]


def _read_group(group: h5py.Group, path: tuple[str, ...]) -> Iterator[Stored]:
    """Keras 2 names groups after layers. Keras 3 notes a layer's name on `vars`, and numbers its weights."""
    for key, member in group.items():
        if isinstance(member, h5py.Dataset):
            yield Stored("/".join((*path, key.removesuffix(":0"))), member[()])
        elif not key.startswith("optimizer"):
            is_keras_3 = "vars" in group.file
            if not is_keras_3:
                yield from _read_group(member, (*path, key))
            elif "vars" in member:
                yield from _read_group(member, (*path, member["vars"].attrs.get("name", key)))
            else:
                yield from _read_group(member, path)


def _read_checkpoint(origin: Origin) -> list[Stored]:
    # TensorFlow reads no hdfs://, and takes some characters of a local path for wildcards.
    with tempfile.TemporaryDirectory(prefix="imagepipeline-") as scratch:
        for file in origin.files:
            file.copy_to(Location.parse(scratch) / f"copy{file.name.removeprefix(origin.path.name)}")
        reader = tf.train.load_checkpoint(str(Path(scratch, "copy")))
        aliases = {}
        if reader.has_tensor(_OBJECT_GRAPH):
            nodes = TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH)).nodes
            aliases = {each.checkpoint_key: each.full_name for node in nodes for each in node.attributes}
        return [
            Stored(name, reader.get_tensor(name), aliases.get(name, ""))
            for name, dtype in sorted(reader.get_variable_to_dtype_map().items())
            if dtype != tf.string and ".OPTIMIZER_SLOT" not in name
        ]
