"""Builds the user's own model, from `model.json` or `model.factory`, and checks it against the dataset."""

import keras

from imagepipeline.hooks import load_hook
from imagepipeline.model.architecture import read_architecture
from imagepipeline.model.scaling import Scaling
from imagepipeline.model.splitting import split
from imagepipeline.spec import Job
from imagepipeline.tasks import task_of
from imagepipeline_data.errors import UserError, counted

Shape = tuple[int, int, int]


def own_model(job: Job, shape: Shape, classes: int) -> tuple[keras.Model, keras.Model]:
    """Builds the user's own model, and returns its backbone and its head."""
    settings = job.model
    if settings.json_file:
        origin, model = f"model.json ({settings.json_file})", _from_json(settings.json_file)
    else:
        origin, model = f"model.factory ({settings.factory})", _from_factory(job, shape, classes)
    if isinstance(model, keras.Sequential) and not model.built:
        model.build((None, *shape))
    _check_input(origin, model, shape)
    _check_output(origin, model, job, classes)
    is_scaled = settings.mean is not None or settings.scale is not None
    return split(
        model, shape, Scaling().overridden_by(settings) if is_scaled else None, task_of(job.task).learning
    )


def _from_json(path: str) -> keras.Model:
    architecture = read_architecture(path)
    try:
        return keras.saving.deserialize_keras_object(architecture, safe_mode=True)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise UserError(
            f"model.json: Keras cannot build {path}: {root_cause(error)}\n"
            "A JSON model may hold only layers of Keras and keras-hub, and no Python lambdas."
        ) from None


def _from_factory(job: Job, shape: Shape, classes: int) -> keras.Model:
    model = load_hook(job, "model.factory", str(job.model.factory))(shape, classes)
    if not isinstance(model, keras.Sequential | keras.Function):
        raise UserError(
            f"model.factory ({job.model.factory}) returned a {type(model).__name__}. "
            "Return a Sequential or functional Keras model."
        )
    return model


def root_cause(error: BaseException) -> str:
    """Keras wraps an error once for each level of the model, and quotes the whole config each time."""
    return (
        str(error).rpartition("Exception encountered: ")[2].partition("Full object config")[0][:400].strip()
    )


def _check_input(origin: str, model: keras.Model, shape: Shape) -> None:
    if len(model.inputs) != 1 or len(model.inputs[0].shape) != 4:
        raise UserError(
            f"{origin} takes {model.input_shape}. Give it one input, of height x width x channels."
        )
    wanted = model.inputs[0].shape[1:]
    if any(side not in (None, given) for side, given in zip(wanted, shape, strict=True)):
        raise UserError(
            f"{origin} takes pictures of {' x '.join(map(str, wanted))}, but image.size and "
            f"image.grayscale give {' x '.join(map(str, shape))}. Change one to match the other."
        )


def _check_output(origin: str, model: keras.Model, job: Job, classes: int) -> None:
    if len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise UserError(
            f"{origin} gives {model.output_shape}. End it in one row of scores, as Dense({classes}) "
            "does after pooling."
        )
    width = model.outputs[0].shape[1]
    is_binary = width == 1 and task_of(job.task).labelling.is_exclusive
    if width + is_binary != classes:
        outputs = "1 output, which stands for two classes," if is_binary else counted(width, "output")
        raise UserError(
            f'{origin} has {outputs} but "{job.name}" has {classes} classes. '
            f"Give its last layer {classes} units, or use model.backbone."
        )
