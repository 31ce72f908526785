"""All that depends on whether a picture has one label or several. Other code asks the job's task."""

from dataclasses import dataclass

from imagepipeline.tasks.answers import Answers
from imagepipeline.tasks.learning import Learning
from imagepipeline.tasks.multi_label.answers import LabelAnswers
from imagepipeline.tasks.multi_label.learning import Sigmoids
from imagepipeline.tasks.multi_label.opinions import LabelOpinions
from imagepipeline.tasks.opinions import Opinions
from imagepipeline.tasks.single_label.answers import ClassAnswers
from imagepipeline.tasks.single_label.learning import Softmax
from imagepipeline.tasks.single_label.opinions import ClassOpinions
from imagepipeline_data.sources.labelling import ONE_LABEL, SEVERAL_LABELS, Labelling


@dataclass(frozen=True)
class LearningTask:
    labelling: Labelling
    """What the text in a `label` column means."""
    learning: Learning
    """Targets, weights, loss, activation and calibration."""
    answers: type[Answers]
    """The decision that ships, its scores, and the comparison of two models."""
    opinions: type[Opinions]
    """Which labels to doubt, and what to label next."""
    score_name: str
    """What the gate and `compare` go by."""


SINGLE_LABEL = LearningTask(ONE_LABEL, Softmax(), ClassAnswers, ClassOpinions, "balanced accuracy")
MULTI_LABEL = LearningTask(SEVERAL_LABELS, Sigmoids(), LabelAnswers, LabelOpinions, "mean F1")


def task_of(name: str) -> LearningTask:
    return {"single_label": SINGLE_LABEL, "multi_label": MULTI_LABEL}[name]
