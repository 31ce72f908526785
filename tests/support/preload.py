"""What `forks.PRELOADED` imports once for all its processes. An import starts no thread of TensorFlow's."""

import gc
import importlib

gc.disable()
for module in (
    "imagepipeline.cli",
    "imagepipeline_data.beam.pieces",
    "imagepipeline.model.building",
    "imagepipeline.runtime.to_onnx",
    "imagepipeline.stages.promote",
    "imagepipeline.training.stepping",
):
    importlib.import_module(module)
gc.freeze()
gc.enable()
