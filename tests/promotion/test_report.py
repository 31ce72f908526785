import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagepipeline.artifacts.trainings import TrainingFacts
from imagepipeline.report.charts import Axis, learning_curve
from imagepipeline.report.markup import short_names, with_code


@pytest.mark.parametrize(
    "values", [[0, 0], [1, 1], [0.3, 0.3], [-0.025, 0.01], [2e-9, 3e30], [0.8123, 0.8124]]
)
def test_an_axis_holds_its_values_with_a_few_ticks(values):
    axis = Axis.around(values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(axis.ticks) <= 8


def test_a_diverged_loss_leaves_a_gap_in_the_curve():
    chart = learning_curve([{"loss": 1.0, "validation_loss": None}, {"loss": float("nan")}], "loss")
    assert chart.lines == {"train": [(1, 1)], "validation": []}


def test_a_thinned_curve_keeps_the_kept_epoch():
    points = learning_curve([{"loss": 1.0}] * 1000, "loss", kept=499).lines["train"]
    assert len(points) <= 301
    assert (499, 1) in points


@pytest.mark.parametrize(("fine_tuned", "kept"), [(2, 12), (0, 7)])
def test_the_kept_epoch_is_counted_across_phases_and_follows_an_undone_fine_tuning(fine_tuned, kept):
    phases = [
        {"phase": "head", "epochs": 10, "kept_epoch": 7},
        {"phase": "fine_tune", "epochs": 3, "kept_epoch": fine_tuned},
    ]
    assert TrainingFacts.model_construct(phases=phases).kept_epoch == kept


@given(
    st.lists(
        st.lists(st.sampled_from(["Great spotted woodpecker ", "a", "b ", "…"]), min_size=1).map("".join)
    )
)
def test_no_two_shortened_names_are_the_same(names):
    short = short_names(list(dict.fromkeys(names)))
    assert len(set(short.values())) == len(set(names))
    assert all(len(each) <= 24 for each in short.values())


def test_long_names_are_cut_and_those_that_then_clash_are_numbered():
    short = {
        "Heron": "Heron",
        "Great spotted woodpecker, male": "Great spotted woo… #2",
        "Great spotted woodpecker, female": "Great spotted woo… #3",
        "Great_crested_grebe_in_winter": "Great_crested_grebe_in_…",
    }
    assert short_names(list(short)) == short


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Run `a <b>`, or (`c`).", "Run <code>a &lt;b&gt;</code>, or (<code>c</code>)."),
        ('The class "a `b` c" has <i>', "The class &#34;a `b` c&#34; has &lt;i&gt;"),
        ('Add `ignore: ["*_mask*"]`.', "Add <code>ignore: [&#34;*_mask*&#34;]</code>."),
        ("it`s o`clock", "it`s o`clock"),
    ],
)
def test_backticks_become_code_but_not_in_a_users_names(message, shown):
    assert with_code(message) == shown
