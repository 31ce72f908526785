"""The `train` section of a job."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from imagepipeline.spec.cluster import ClusterSettings
from imagepipeline_data.errors import did_you_mean
from imagepipeline_data.settings import HOOK_PATTERN, HookSetting, Settings

CROSSENTROPIES = (
    "crossentropy",
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
)
"""Keras's names for what is one loss here, since every model has one logit for each class."""
LOSSES = (*CROSSENTROPIES, "categorical_focal_crossentropy", "categorical_hinge", "mean_squared_error")
ACCURACIES = ("accuracy", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy")
METRICS = (
    *ACCURACIES,
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "auc",
    "average_precision",
    "top_5_accuracy",
)

_BETAS = {"beta_1", "beta_2", "epsilon"}
OPTIMIZERS: dict[str, tuple[str, set[str]]] = {
    "adadelta": ("Adadelta", {"rho", "epsilon"}),
    "adafactor": ("Adafactor", set()),
    "adagrad": ("Adagrad", {"epsilon"}),
    "adam": ("Adam", {*_BETAS, "amsgrad"}),
    "adamax": ("Adamax", _BETAS),
    "adamw": ("AdamW", {*_BETAS, "amsgrad"}),
    "ftrl": ("Ftrl", set()),
    "lamb": ("Lamb", _BETAS),
    "lion": ("Lion", {"beta_1", "beta_2"}),
    "muon": ("Muon", {"epsilon", "momentum", "nesterov"}),
    "nadam": ("Nadam", _BETAS),
    "rmsprop": ("RMSprop", {"rho", "momentum", "epsilon", "centered"}),
    "schedulefreeadamw": ("ScheduleFreeAdamW", _BETAS),
    "sgd": ("SGD", {"momentum", "nesterov"}),
}
"""Keras's name for each, and which of our named arguments it takes."""

Share = Annotated[float, Field(ge=0, lt=1)]


def _name_or_hook(names: tuple[str, ...]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names and not re.fullmatch(HOOK_PATTERN, value):
            raise ValueError(
                f'"{value}" is neither a name we know nor `module:function`. {did_you_mean(value, names)}'
            )
        return value

    return AfterValidator(check)


def _optimizer_named(name: str) -> str:
    if (plain := re.sub("[-_]", "", name.lower())) not in OPTIMIZERS:
        raise ValueError(f'Keras has no optimizer "{name}". {did_you_mean(plain, OPTIMIZERS)}')
    return plain


def _unless_false(value: Any) -> Any:
    return None if value is False else value


class OptimizerSettings(Settings):
    """An argument that is left out has its default in Keras."""

    name: Annotated[str, AfterValidator(_optimizer_named)] = Field(
        "adamw", json_schema_extra={"enum": [*OPTIMIZERS]}
    )
    """One of Keras's optimizers. An argument that is left out has its default in Keras."""
    weight_decay: NonNegativeFloat | None = None
    """How fast weights shrink towards zero, apart from the gradient."""
    clip_norm: PositiveFloat | None = None
    """The largest norm of the whole batch's gradient."""
    momentum: Share | None = None
    """The share of the last update that carries over, for sgd, rmsprop and muon."""
    nesterov: bool | None = None
    """Use Nesterov's momentum, for sgd and muon."""
    beta_1: Share | None = None
    """The decay of the gradients' running mean, for adam and its relatives."""
    beta_2: Share | None = None
    """The decay of the squared gradients' running mean, for adam and its relatives."""
    epsilon: PositiveFloat | None = None
    """A small number that keeps an adaptive optimizer from dividing by zero."""
    amsgrad: bool | None = None
    """Use the AMSGrad variant of adam or adamw."""
    rho: Share | None = None
    """The decay of the squared gradients' running mean, for rmsprop and adadelta."""
    centered: bool | None = None
    """Have rmsprop divide by the gradients' variance."""
    other: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda other: not other)
    """Any further arguments of the optimizer's class."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "clip_norm", "other"}, exclude_none=True)

    @model_validator(mode="after")
    def _takes_its_arguments(self) -> Self:
        _, own = OPTIMIZERS[self.name]
        if ours := sorted(self.other.keys() & {"learning_rate", *type(self).model_fields}):
            raise ValueError(f"{ours[0]} has a setting of its own. Move it out of `other`.")
        if foreign := sorted(self.arguments.keys() - own - {"weight_decay"}):
            raise ValueError(
                f"{self.name} has no {' or '.join(foreign)}. "
                f"It takes {', '.join([*sorted(own), 'weight_decay'])} and clip_norm."
            )
        if self.name == "sgd" and self.nesterov and not self.momentum:
            raise ValueError("nesterov does nothing without momentum. Add `momentum: 0.9`.")
        return self


class AugmentSettings(Settings):
    crop: float = Field(1.0, gt=0, le=1)
    """A random crop keeps at least this share of the picture's area."""
    flip: bool = False
    """Mirror half of the pictures, left to right."""
    colour: Share = 0.0
    """Brightness, contrast and saturation each change by up to this share."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {"crop": 0.6, "flip": True, "colour": 0.2} if value else {}
        return value

    @property
    def is_on(self) -> bool:
        return self.crop < 1 or self.flip or self.colour > 0


class ValidationSettings(Settings):
    batch_size: PositiveInt | None = None
    """The pictures scored at once. The default is the training batch size."""
    steps: PositiveInt | None = None
    """Validate on this many batches, always the same ones. The default is the whole split."""


class CheckpointSettings(Settings):
    every_seconds: PositiveFloat = 120.0
    """The time between checkpoints."""
    every_epochs: PositiveInt | None = None
    """Also write one after every Nth epoch."""
    keep: PositiveInt = 2
    """How many of each phase's newest checkpoints stay in the store."""


class ThreadSettings(Settings):
    intra_op: PositiveInt | None = None
    """Threads that share one operation, such as a convolution."""
    inter_op: PositiveInt | None = None
    """Operations that run at once."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"intra_op": value, "inter_op": value} if isinstance(value, int) else value


class PhaseSettings(Settings):
    """How long and how fast one phase trains."""

    epochs: PositiveInt | None = None
    """The most passes over the training pictures. Without `steps`, the default is 30, or 5 to fine-tune.

    The default head is solved for and has no epochs. `train.epochs` has it trained in steps instead.
    """
    steps: PositiveInt | None = None
    """The most updates. Beside `epochs`, whichever comes first ends the phase."""
    min_epochs: NonNegativeInt = 0
    """Early stopping waits for this many epochs."""
    min_steps: NonNegativeInt = 0
    """Early stopping waits for this many updates."""
    patience: PositiveInt | None = 8
    """Stop after this many epochs without a better validation score. Null never stops early."""
    batch_size: PositiveInt = 64
    """The pictures in one update."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. The default depends on the phase and the optimizer."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """Whether the rate falls to zero by the last step, or stays at its peak."""
    warmup_steps: NonNegativeInt = 0
    """The rate first rises in a straight line for this many updates."""

    @model_validator(mode="after")
    def _minimums_fit(self) -> Self:
        for least, most in (("min_epochs", "epochs"), ("min_steps", "steps"), ("warmup_steps", "steps")):
            if getattr(self, most) and getattr(self, least) > getattr(self, most):
                raise ValueError(
                    f"{least} is {getattr(self, least)} but {most} is only {getattr(self, most)}. "
                    f"Lower {least} or raise {most}."
                )
        return self


class FineTuneSettings(PhaseSettings):
    batch_size: PositiveInt = 32
    """The pictures in one update."""
    patience: PositiveInt | None = 3
    """Stop after this many epochs without a better validation score. Null never stops early."""
    batch_norm: bool = False
    """Also unfreeze BatchNormalization layers, whose statistics small batches upset."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {} if value is True else value


class TrainSettings(PhaseSettings):
    fine_tune: Annotated[FineTuneSettings | None, BeforeValidator(_unless_false)] = None
    """A second phase, which unfreezes the backbone. `true` takes its defaults."""
    freeze_layers: NonNegativeInt | None = None
    """In the last phase, train all but the first N layers that have weights."""
    layers: tuple[str, ...] = ()
    """In the last phase, train only the layers with these names. `*` matches any text."""
    batch_per_worker: bool = False
    """Whether batch sizes count one worker's pictures instead of all workers' together."""

    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    """What makes the updates. A bare name will do."""
    loss: Annotated[str, _name_or_hook(LOSSES)] = "crossentropy"
    """Also `categorical_focal_crossentropy`, `categorical_hinge`, `mean_squared_error` or a hook."""
    metrics: tuple[Annotated[str, _name_or_hook(METRICS)], ...] = ()
    """Reported beside the loss and the accuracy.

    Each is `balanced_accuracy`, `precision`, `recall`, `f1`, `auc`, `average_precision`, `top_5_accuracy` or
    a hook.
    """
    monitor: str = "loss"
    """The validation score that picks the best checkpoint: `loss`, `accuracy` or one of `metrics`."""
    keep: Literal["best", "last"] = "best"
    """Which weights a phase ends with."""
    balance_classes: float = Field(0.5, ge=0, le=1)
    """From 0 or false, where every picture counts the same, to 1 or true, where every class does."""
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    """Random changes to the training pictures. `true` is `{crop: 0.6, flip: true, colour: 0.2}`."""
    input: HookSetting | None = None
    """A function from `(picture, seed)` to the picture to train on."""
    step: HookSetting | None = None
    """A function from `(model, inputs, labels, objective)` to `(logits, gradients)`."""
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    """How each epoch is scored."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides initial weights, batch order, augmentation, dropout and the folds of `folds`."""
    folds: int | None = Field(None, ge=2)
    """Also cross-validate, with this many folds."""
    max_pictures: PositiveInt | None = Field(None, exclude_if=lambda count: count is None)
    """Train on a sample of this many pictures, and validate on at most as many."""

    checkpoints: CheckpointSettings = Field(default_factory=CheckpointSettings)
    """What an interrupted training resumes from."""
    fresh_start: bool = False
    """Train again, whatever checkpoints or finished training other runs have left."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` uses the GPUs that work, and else the CPU. `gpu` fails at once without one."""
    deterministic: bool = Field(False, exclude_if=lambda is_on: not is_on)
    """Use only kernels that give the same bits each time. They are slower on a GPU."""
    mixed_precision: bool | None = None
    """Compute the backbone in float16 while training on pictures. The default is to do so on GPUs."""
    threads: ThreadSettings = Field(default_factory=ThreadSettings)
    """TensorFlow's threads. One number sets both, and the default is the usable cores."""
    stall_seconds: PositiveFloat = 900.0
    """How long a step waits for other processes before it fails."""
    log_every_steps: PositiveInt | None = None
    """The steps between lines of the log. The default is 50 on pictures, and none on cached features."""
    tensorboard: bool = True
    """Write curves, pictures and settings for TensorBoard."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.layers and self.freeze_layers is not None:
            raise ValueError("layers and freeze_layers each choose what is trained. Keep one of them.")
        if self.monitor not in ("loss", "accuracy", *self.metrics):
            raise ValueError(
                f'monitor is "{self.monitor}", which is not measured. Add it to metrics, or monitor loss.'
            )
        return self

    @property
    def configures_tensorflow(self) -> bool:
        """TensorFlow takes devices and threads only before its first operation, so in a new process."""
        return self.device == "cpu" or self.deterministic or any(self.threads.model_dump().values())

    @property
    def hooks(self) -> dict[str, str]:
        """The user's functions, by the setting that names each."""
        named = {"loss": self.loss, "input": self.input, "step": self.step}
        named |= {f"metrics.{at}": metric for at, metric in enumerate(self.metrics)}
        return {f"train.{key}": value for key, value in named.items() if value and ":" in value}


def check_training(train: TrainSettings, cluster: ClusterSettings) -> None:
    """Refuses what cannot work on this cluster."""
    _check_roles(cluster)
    is_all_reduce = cluster.strategy == "all_reduce" and cluster.instances("worker")
    if is_all_reduce and train.fine_tune and cluster.chief.gpus != cluster.worker.gpus:
        raise ValueError(
            f"cluster.chief.gpus is {cluster.chief.gpus} and cluster.worker.gpus is {cluster.worker.gpus}, "
            "but under all_reduce the chief trains like a worker. Make them equal."
        )
    if train.device == "cpu" and (cluster.chief.gpus or cluster.worker.gpus):
        raise ValueError("train.device is cpu, but the cluster section asks for GPUs. Keep one of them.")
    if train.fine_tune and not train.batch_per_worker and train.fine_tune.batch_size < trainers(cluster):
        raise ValueError(
            f"train.fine_tune.batch_size is {train.fine_tune.batch_size}, too few for {trainers(cluster)} "
            "processes to share. Raise it, or set train.batch_per_worker."
        )


def _check_roles(cluster: ClusterSettings) -> None:
    strategy, workers, servers = cluster.strategy, cluster.instances("worker"), cluster.instances("ps")
    if strategy == "all_reduce" and servers:
        raise ValueError(
            f"cluster.ps.instances is {servers}, but all_reduce has no parameter servers. "
            "Remove cluster.ps, or set cluster.strategy to parameter_server."
        )
    if strategy != "all_reduce" and not (workers and servers):
        raise ValueError(f"{strategy} needs cluster.ps.instances and cluster.worker.instances of 1 or more.")
    if cluster.spares and strategy != "sync_parameter_server":
        raise ValueError(f"cluster.spares goes with the strategy sync_parameter_server, not with {strategy}.")
    if cluster.spares and cluster.spares >= workers:
        raise ValueError(
            f"cluster.spares is {cluster.spares}, which leaves none of the {workers} workers to wait for. "
            "Lower it, or raise cluster.worker.instances."
        )


def trainers(cluster: ClusterSettings) -> int:
    """How many processes compute gradients from pictures."""
    return cluster.instances("worker") + (cluster.strategy == "all_reduce")
