import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imagepipeline.spec import Job, load_job, parse_job
from imagepipeline.spec.load import read_job
from imagepipeline_data.errors import UserError

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Loads jobs/birds.yaml from the working folder `here`."""
    for name in ("jobs", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def load(text, *overrides):
        (tmp_path / "jobs/birds.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_job("../jobs/birds.yaml", overrides)

    return load


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEPIPELINE_SITE", str(tmp_path / "site.yaml"))
    return (tmp_path / "site.yaml").write_text


def test_paths_start_at_the_file_but_those_of_an_override_at_the_working_folder(job, tmp_path):
    loaded = job(
        "source: {manifest: lists\\all.csv}", "source.manifest.root=photos", "source.exclude=[a, ../b]"
    )
    assert loaded.name == "birds"
    assert loaded.source.manifest.path == (f"{tmp_path}/jobs/lists/all.csv",)
    assert loaded.source.manifest.root == f"{tmp_path}/here/photos"
    assert loaded.source.exclude == (f"{tmp_path}/here/a", f"{tmp_path}/b")
    assert Job.model_validate_json(loaded.model_dump_json()) == loaded


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("my pets.CSV", "path,label", "manifest"),
        ("my pets.json", '[{"path": "a"}]', "manifest"),
        ("my pets.h5", "", "hdf5"),
        ("my pets.json", '{"source": {"synthetic": true}}', "synthetic"),
        ("my pets", None, "folder"),
    ],
)
def test_a_source_alone_is_a_job(tmp_path, name, content, kind):
    (tmp_path / name).mkdir() if content is None else (tmp_path / name).write_text(content)
    loaded = load_job(str(tmp_path / name))
    assert (loaded.name, loaded.source.kind) == ("my-pets", kind)


def test_a_job_without_a_file_is_named_after_its_source(tmp_path):
    assert parse_job({"source": {"folder": tmp_path / "roses"}}).name == "roses"
    assert read_job(b'{"source": {"manifest": "tulips.csv"}}').name == "tulips"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_however_it_was_saved_it_reads_the_same(job, encoding, ending):
    text = "---\nname: crème\nsource:\n\xa0 folder:\xa0été # A note\n\n"
    text += "train:\n  learning_rate: 1e-3\n  epochs:\nmodel:\n"
    clean = job("{name: crème, source: été, train: {learning_rate: 0.001}}")
    assert job(text.replace("\n", ending).encode(encoding)) == clean


def test_what_looks_like_a_number_stays_text_where_text_is_wanted(job):
    loaded = job("name: 2024-01-02\nsource: {manifest: {path: 2024, classes: [007, no, NA, 1.10, True]}}")
    assert loaded.name == "2024-01-02"
    assert loaded.source.manifest.path[0].endswith("/2024")
    assert loaded.source.manifest.classes == ("007", "no", "NA", "1.10", "True")


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("source: {folder: /a, percent: 5}", ["source.manifest=/m"], "source: {manifest: /m, percent: 5}"),
        (
            "source: {manifest: {train: /t, root: /r}}",
            ["source.manifest=/m"],
            "source: {manifest: {path: /m, root: /r}}",
        ),
        ("source: {manifest: /m}", ["source=/photos #1"], "source: {folder: '/photos #1'}"),
        ("model: {backbone: resnet18, dropout: 0.1}", ["model.json=/m"], "model: {json: /m}"),
        ("model: {json: /m}", ["model.backbone=resnet18"], "model: {backbone: resnet18}"),
        (
            "model: {warm_start: /w}",
            ["model.warm_start.names=/n"],
            "model: {warm_start: {path: /w, names: /n}}",
        ),
        (
            "train: {optimizer: sgd}",
            ["train.optimizer.momentum=0.9"],
            "train: {optimizer: {name: sgd, momentum: 0.9}}",
        ),
        ("train: {augment: true}", ["train.augment=false"], ""),
        ("train: {batch_size: 4, seed: 1}", ["train.batch_size=null"], "train: {seed: 1}"),
        ("train: {seed: 1}", ["train={epochs: 2}", "train.epochs=3"], "train: {seed: 1, epochs: 3}"),
        (
            "",
            ["schedule=@weekly", "name=007", "image.size=[32, 48]"],
            "schedule: '@weekly'\nname: '007'\nimage: {size: [32, 48]}",
        ),
        ("test_sets: {a: /a, b: /b}", ["test_sets.a=null"], "test_sets: {b: /b}"),
        ("test_sets: {a: /a}", ["test_sets={b: /b}"], "test_sets: {b: /b}"),
        (
            "source: {commons: {contact: a@example.org, classes: [Cats]}}",
            ["source.commons.classes.dog=Dogs"],
            "source: {commons: {contact: a@example.org, classes: {Cats: Cats, dog: Dogs}}}",
        ),
    ],
)
def test_an_override_equals_the_edit_that_a_user_would_make(job, text, overrides, expected):
    source = "" if "source" in text else "source: /photos\n"
    assert job(source + text, *overrides) == job(source + expected)


VALUES = {
    "train.epochs": st.integers(1, 10**6),
    "train.learning_rate": st.floats(1e-9, 1),
    "image.grayscale": st.booleans(),
    "image.size": st.integers(8, 2048) | st.lists(st.integers(8, 2048), min_size=2, max_size=2),
    "source.percent": st.floats(0.001, 100),
    "source.manifest.columns.label": st.text(min_size=1),
    "cluster.queue": st.text(),
}


@SEEDED
@given(st.lists(st.one_of(*(st.tuples(st.just(key), values) for key, values in VALUES.items()))))
def test_overrides_equal_the_same_values_in_the_job_and_the_last_wins(pairs):
    document = {"source": {"manifest": {"path": "/m.csv"}}}
    for key, value in pairs:
        *sections, last = key.split(".")
        section = document
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = value
    overridden = parse_job({"source": "/m.csv"}, [f"{key}={json.dumps(value)}" for key, value in pairs])
    assert overridden == Job.model_validate({"name": "m", **document})


@settings(SEEDED, max_examples=400)
@given(
    st.sampled_from(
        [
            *VALUES,
            *Job.model_fields,
            "source.folder",
            "test_sets.a",
            "train.epochs.x",
            "source.commons.classes",
        ]
    ),
    st.lists(
        st.sampled_from([*"[]{}:,'\"#&*!-. \n~\\", "a", "1", "true", "null", "path", "<<", "0x"]), max_size=7
    ),
)
def test_any_override_gives_a_job_or_a_message(key, pieces):
    try:
        loaded = parse_job({"source": "/m.csv"}, [f"{key}={''.join(pieces)}"])
    except UserError as error:
        assert key.split(".")[0] in str(error)
    else:
        assert Job.model_validate_json(loaded.model_dump_json()) == loaded


def test_site_defaults_lie_beneath_every_job(job, site, tmp_path):
    site(
        "contact: a@example.org\nsource: {commons: {depth: 2, ca_bundle: ca.pem}}\n"
        "cluster: {queue: vision, staging_mb: 5}\nmodel: {backbone: resnet18}"
    )
    loaded = job(
        "source: a\ntest_sets: {wild: {commons: {classes: [Cats]}}}\ncluster: {staging_mb: 7}", "model.json=m"
    )
    assert (loaded.cluster.queue, loaded.cluster.staging_mb) == ("vision", 7)
    assert loaded.source.commons is loaded.model.backbone is None
    commons = loaded.test_sets["wild"].commons
    assert (commons.contact, commons.depth, commons.ca_bundle) == ("a@example.org", 2, f"{tmp_path}/ca.pem")
    assert (
        job("source: {commons: {classes: [Cats], contact: b@example.org}}").source.commons.contact
        == "b@example.org"
    )


@pytest.mark.parametrize("text", [None, "clutser: {}", "cluster: {staging_mb: lots}", "source: {folder: a}"])
def test_a_mistake_in_the_site_defaults_names_that_file(job, site, text):
    if text:
        site(text)
    with pytest.raises(UserError, match=r"site\.yaml"):
        job("source: a")


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", [], "source: this setting is required"),
        ("- a", [], "has no `key: value` lines"),
        ("sorce: a", [], 'job: unknown key "sorce". Did you mean "source"?'),
        ("source: a\nepochs: 3", [], 'Did you mean "train.epochs"?'),
        ("source: a\ntrain.epochs: 3", [], "Dots are for --set"),
        ("source: a", ["train.epocs=3"], 'train: unknown key "epocs". Did you mean "epochs"? (From --set'),
        ("source: a", ["train.epochs"], "is not KEY=VALUE"),
        ("source: a\ntrain: {epochs: ten}", [], 'train.epochs: "ten" should be a whole number.'),
        ("source: a\nimage: {size: 4}", [], "image.size: 4 should be greater than or equal to 8."),
        ("source: a\nimage: {size: [32, 4]}", [], "image.size.1: 4 should be greater"),
        (
            "source: a\nimage: {resize: fit}",
            [],
            "image.resize: \"fit\" should be 'crop', 'pad' or 'stretch'.",
        ),
        ("source: {folder: a, manifest: b}", [], "folder and manifest each say"),
        ("source: {folder: a, pixels: b}", [], "`pixels` goes with a manifest"),
        ("source: {folder: 'gs://a'}", [], 'source.folder.path: Cannot use "gs://a"'),
        ('source: "photos\\new"', [], "forward slashes"),
        ("source:\n\tfolder: a", [], "Indent with spaces"),
        ("source: a\nsource: b", [], 'line 2: this is not valid YAML: found duplicate key "source"'),
        ("source: a\nschedule: @weekly", [], "Put quotes around"),
        ("source: !!python/name:os.getcwd", [], "not valid YAML"),
    ],
)
def test_each_mistake_gets_one_line(job, text, overrides, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        job(text, *overrides)
    assert "\n" not in str(caught.value)
