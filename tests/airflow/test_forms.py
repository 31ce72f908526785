import json
import re
from types import SimpleNamespace
from typing import get_args

import pytest
from pydantic import BaseModel

from imagepipeline.artifacts.registry import Registry
from imagepipeline.model.backbones import SHORT_NAMES, backbone_named
from imagepipeline.spec import Job, load_job
from imagepipeline.spec.load import read_job
from imagepipeline.spec.promote import PromoteSettings
from imagepipeline_airflow.forms import AddClassesForm, CommonsForm, SourceForm, request_from
from imagepipeline_airflow.mistakes import Mistakes
from imagepipeline_airflow.overrides import ALLOWED, checked_override
from imagepipeline_airflow.params import training_params
from imagepipeline_data.errors import UserError
from imagepipeline_data.settings import HookSetting, PathSetting

HOSTILE = """"it's" {{ 7 * 7 }} $(exit 1) <b>цапля 🐦</b> \\n"""


def submit(form, **values):
    """Validates as Airflow does, and reads."""
    fields = form.fields() | training_params()
    params = {
        name: field.resolve(values[name]) if name in values else field.resolve()
        for name, field in fields.items()
    }
    return request_from(form, params, Mistakes())


def test_each_field_reaches_its_setting_and_empty_ones_leave_the_job_alone(tmp_path):
    (tmp_path / "pets.yaml").write_text("{source: {folder: photos}, train: {epochs: 7}}")
    untouched = submit(SourceForm(tmp_path), source="pets.yaml", name="", backbone="", overrides=[""])
    assert load_job(untouched.job, untouched.overrides) == load_job(str(tmp_path / "pets.yaml"))

    values = {"backbone": "resnet18", "size": 96, "epochs": 3, "batch_size": 8, "learning_rate": 1e-5}
    request = submit(
        SourceForm(tmp_path),
        source=" pets.yaml ",
        name="007",
        launcher="yarn",
        overrides=["train.seed = 4"],
        **values,
    )
    job = load_job(request.job, request.overrides)
    assert (job.name, job.model.backbone, job.image.size, job.cluster.launcher) == (
        "007",
        "resnet18",
        96,
        "yarn",
    )
    assert (job.train.epochs, job.train.batch_size, job.train.learning_rate, job.train.seed) == (
        3,
        8,
        1e-5,
        4,
    )


@pytest.mark.parametrize("name", ["job.yaml", "job.YML", "job.json", "job", "job.conf"])
def test_a_trigger_cannot_name_a_job_file_outside_the_jobs_folder(tmp_path, name):
    (tmp_path / name).write_text("source: {folder: photos}")
    for source in (f"{tmp_path}/{name}", f"../{name}", f"file://{tmp_path}/jobs/../{name}"):
        with pytest.raises(UserError, match=re.escape(f"in {tmp_path}/jobs.")):
            submit(SourceForm(tmp_path / "jobs"), source=source)


def test_a_trigger_can_name_any_folder_or_manifest_also_in_quotes(tmp_path):
    (tmp_path / "it's.csv").touch()
    for source in (str(tmp_path), str(tmp_path / "it's.csv")):
        for typed in (source, f' "{source}" ', f"'{source}'", f"\u201c{source}\u201d"):
            assert submit(SourceForm(tmp_path / "jobs"), source=typed).job == source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("../gone", "does not exist on the worker. A relative path starts at the jobs folder"),
        ("gone.csv", "does not exist"),
        ("../cat.JPG", "is a single picture"),
        ("cat.png", "is a single picture"),
        ("../photos.rar", "is not a folder, a zip or tar archive, or a manifest"),
    ],
)
def test_a_wrong_source_is_told_with_its_field_and_its_own_fix(tmp_path, source, message):
    (tmp_path / "jobs").mkdir()
    if "gone" not in source:
        (tmp_path / "jobs" / source).touch()
    with pytest.raises(UserError, match=f"^Source: .*{message}"):
        submit(SourceForm(tmp_path / "jobs"), source=source)


def job_from(folder, **values):
    request = submit(SourceForm(folder), source=".", **values)
    return load_job(request.job, request.overrides)


@pytest.mark.parametrize(("text", "rate"), [("1e-4", 1e-4), (" 2.5E-10 ", 2.5e-10), (".01", 0.01)])
def test_a_number_means_what_was_typed(tmp_path, text, rate):
    job = job_from(tmp_path, learning_rate=text, epochs="1e2", size="96", batch_size=" ")
    assert (job.train.learning_rate, job.train.epochs, job.image.size) == (rate, 100, 96)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rate": "0,001"}, 'Learning rate: "0,001" is not a number. Write it as in 0.001 or 1e-4.'),
        ({"learning_rate": "1e999"}, "is not a number"),
        ({"learning_rate": "nan"}, "is not a number"),
        ({"epochs": "2.5"}, 'Epochs: "2.5" is not a whole number'),
        ({"size": "big"}, 'Picture size: "big" is not a whole number'),
        ({"size": "4"}, "(From the field Picture size)"),
        ({"epochs": "0"}, "(From the field Epochs)"),
        ({"learning_rate": "14"}, "14 is too high"),
        ({"epochs": "3", "overrides": ["train.epochs=0"]}, "(From the field Overrides)"),
        ({"overrides": ["train.augment={a"]}, "overrides: train.augment, line 1"),
        ({"backbone": "hf://some/one"}, "only a job file may give one"),
        ({"backbone": "../some_one"}, "only a job file may give one"),
        ({"overrides": ["trian.epochs=3"]}, 'there is no setting "trian.epochs". Did you mean train.epochs?'),
        ({"overrides": ["train.epohcs=3"]}, "Did you mean train.epochs?"),
        ({"overrides": ["seed=3"]}, "Did you mean train.seed?"),
        ({"overrides": ["cluster.env.A=b"]}, "Only a job file can set"),
    ],
)
def test_a_mistake_in_a_field_is_told_in_the_forms_words(tmp_path, values, message):
    with pytest.raises(UserError) as raised:
        job_from(tmp_path, **values)
    assert message in str(raised.value)
    assert "--" not in str(raised.value)


@pytest.mark.parametrize("source", [".", "nowhere"])
def test_one_run_tells_every_mistake_in_a_form_once(tmp_path, source):
    values = {"epochs": "x", "size": "4", "learning_rate": "14", "backbone": "resnet_81"}
    with pytest.raises(UserError) as raised:
        submit(SourceForm(tmp_path), source=source, overrides=["trian.seed=1", "train.patience=a"], **values)
    words = ['Epochs: "x"', "field Picture size", "field Learning rate", "resnet_81", "trian", "patience"]
    words += ["Source: "] * (source == "nowhere")
    lines = str(raised.value).splitlines()
    assert [sum(word in line for line in lines) for word in words] == [1] * len(lines)


def test_a_backbones_name_may_have_a_space(tmp_path):
    assert backbone_named(job_from(tmp_path, backbone="resnet 18").model.backbone) == SHORT_NAMES["resnet18"]


@pytest.mark.parametrize("values", [{"epochs": 0}, {"size": 1.5}, {"launcher": "manual"}])
def test_airflow_refuses_values_of_the_wrong_kind(tmp_path, values):
    with pytest.raises(ValueError, match="Failed validating"):
        submit(SourceForm(tmp_path), source="photos", **values)


def test_the_commons_form_makes_a_job_in_which_names_are_as_typed():
    categories = f'{HOSTILE}: Ardea "cinerea" $(id) | Herons\n\nhttps://commons.wikimedia.org/wiki/Category:Ciconia_ciconia'
    request = submit(
        CommonsForm(), name="waders", categories=categories, contact="me@example.org", depth=0, cap=9
    )
    job = read_job(request.text, request.overrides)
    assert {name: one.categories for name, one in job.source.commons.classes.items()} == {
        HOSTILE: ('Ardea "cinerea" $(id)', "Herons"),
        "Ciconia ciconia": ("Ciconia ciconia",),
    }
    assert (job.name, job.source.commons.contact, job.source.commons.cap) == ("waders", "me@example.org", 9)


def test_added_classes_inherit_nothing_that_eased_the_gate_once(monkeypatch):
    promote = {"override": "once", "max_changed": 1, "margin": 0.5, "min_recall": 0.7}
    commons = {"contact": "me@example.org", "classes": ["Herons", "Storks"]}
    job = {"source": {"commons": commons}, "promote": promote, "train": {"fresh_start": True}}
    current = SimpleNamespace(job_with_secrets=lambda: read_job(json.dumps(job).encode()))
    monkeypatch.setattr(Registry, "version", lambda _: current)
    extended = read_job(submit(AddClassesForm(), model="commons", categories="Cranes").text)
    assert extended.promote == PromoteSettings(min_recall=0.7) and not extended.train.fresh_start


def test_a_form_without_categories_or_for_an_unknown_model_is_refused():
    with pytest.raises(UserError, match="one category a line"):
        submit(CommonsForm(), name="waders", categories=" \n")
    with pytest.raises(UserError, match='no model "nobody"'):
        submit(AddClassesForm(), model="nobody", categories="Herons")


@pytest.mark.parametrize(
    "line",
    [
        "model.factory=os:system",
        "model.json=/tmp/model.json",
        "model.backbone=hf://some/one",
        "code=[/tmp/hooks.py]",
        "train.step=os:system",
        "train={input: 'os:system'}",
        "train.loss=os:system",
        r'train.metrics=["os\x3asystem"]',
        "train.seeds=1",
        "cluster.env.LD_PRELOAD=x",
        "cluster.worker={env: {A: b}}",
        "cluster.environment.python=/bin/sh",
        "preprocess.options=[--runner=x]",
        "source.commons.api=http://127.0.0.1/",
        "promote.mlflow=http://127.0.0.1/",
        "train.seed",
    ],
)
def test_overrides_that_run_code_or_redirect_traffic_are_refused(line):
    with pytest.raises(UserError, match=r"^overrides: "):
        checked_override(line)


def test_allowed_overrides_take_effect():
    lines = [
        "train.optimizer={name: sgd, momentum: 0.9}",
        "train.metrics=[f1, 'auc']",
        "train.fine_tune.epochs=2",
    ]
    assert checked_override("model.precision = int8") == "model.precision=int8"
    job = read_job(
        json.dumps({"name": "n", "source": {"folder": "/p"}}).encode(), list(map(checked_override, lines))
    )
    assert (job.train.optimizer.momentum, job.train.metrics, job.train.fine_tune.epochs) == (
        0.9,
        ("f1", "auc"),
        2,
    )


def parts_of(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def is_section(part):
    return isinstance(part, type) and issubclass(part, BaseModel)


def settings_below(section, prefix=""):
    """Each dotted key, and whether it holds a hook, a path or environment variables."""
    marks = (get_args(HookSetting)[1].metadata[0], get_args(PathSetting)[-1])
    for name, field in section.model_fields.items():
        key, parts = prefix + (field.alias or name), [*parts_of(field.annotation), *field.metadata]
        yield key, name == "env" or any(mark in parts for mark in marks) or HookSetting in parts
        for part in filter(is_section, parts):
            yield from settings_below(part, f"{key}.")


def test_every_allowed_key_exists_and_has_no_hook_path_or_variable_below_it():
    settings = dict(settings_below(Job))
    risky = {key for key, is_risky in settings.items() if is_risky}
    assert {"model.factory", "code", "cluster.worker.env", "source.folder.path"} <= risky
    assert set(ALLOWED) <= settings.keys()
    assert not [key for key in risky for allowed in ALLOWED if f"{key}.".startswith(f"{allowed}.")]
