"""All that depends on whether a picture has one label or several. Other code asks the job's task."""

from dataclasses import dataclass

from imagepipeline.artifacts.metrics import BALANCED_ACCURACY, MEAN_F1
from imagepipeline.tasks.learning import Learning
from imagepipeline.tasks.multi_label.learning import Sigmoids
from imagepipeline.tasks.multi_label.out_of_fold import MultiLabelOutOfFold
from imagepipeline.tasks.multi_label.predictions import MultiLabelPredictions
from imagepipeline.tasks.out_of_fold import OutOfFoldPredictions
from imagepipeline.tasks.predictions import LabelledPredictions
from imagepipeline.tasks.single_label.learning import Softmax
from imagepipeline.tasks.single_label.out_of_fold import SingleLabelOutOfFold
from imagepipeline.tasks.single_label.predictions import SingleLabelPredictions
from imagepipeline_data.sources.labelling import ONE_LABEL, SEVERAL_LABELS, Labelling


@dataclass(frozen=True)
class LearningTask:
    labelling: Labelling
    """What the text in a `label` column means."""
    learning: Learning
    """Targets, weights, loss, activation and calibration."""
    predictions: type[LabelledPredictions]
    """The decision that ships, its scores, and the comparison of two models."""
    out_of_fold: type[OutOfFoldPredictions]
    """Finds suspect labels, and what to label next."""
    score_name: str
    """What the gate and `compare` go by."""


SINGLE_LABEL = LearningTask(
    ONE_LABEL, Softmax(), SingleLabelPredictions, SingleLabelOutOfFold, BALANCED_ACCURACY
)
MULTI_LABEL = LearningTask(SEVERAL_LABELS, Sigmoids(), MultiLabelPredictions, MultiLabelOutOfFold, MEAN_F1)


def task_of(name: str) -> LearningTask:
    return {"single_label": SINGLE_LABEL, "multi_label": MULTI_LABEL}[name]
