"""What the suites on real Airflows train on: a wiki, and jobs with a network that takes seconds."""

import json
import sys
from contextlib import contextmanager

from tests.support import collages, tiny
from tests.support.wiki import jpeg, pictures, running_wiki

FACTORY = """
def build(input_shape, classes):
    import keras

    seeded = keras.initializers.GlorotUniform(906691060)
    convolution = keras.layers.Conv2D(16, 3, 2, activation="relu", kernel_initializer=seeded, trainable=False)
    layers = [keras.layers.Rescaling(1 / 64, -2), convolution, keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(input_shape), *layers, keras.layers.Dense(classes)])
"""

OWN_DAGS = """
from datetime import timedelta
from pathlib import Path

from imagepipeline_airflow import scoring_dag, training_dag

site = Path(__file__).parents[1]
score = scoring_dag(site, model="colours", source="uploads", out="scores/{version}.csv")
cluster = training_dag(
    site, dag_id="cluster", default_args={"python": str(site / "python"), "retry_delay": timedelta(0)}
)
"""

SLOW_CLUSTER = """#!/bin/sh
# The real interpreter for ingest. Then a stage that fails once, and next runs on YARN until stopped.
case "$*" in *"stage ingest"*) exec {python} "$@" ;; esac
if mkdir {site}/tried 2>/dev/null; then echo "Error: The NameNode is not answering." >&2; exit 1; fi
trap 'touch {site}/killed-$$; exit 130' TERM
echo "10:00:00 YARN application: http://127.0.0.1:8088/cluster/app/application_$$" >&2
sleep 600 & wait
"""


@contextmanager
def wiki_of_colours(folder):
    with running_wiki(folder) as wiki:
        for colour in ("red", "green"):
            wiki.add_pictures(f"{colour.title()} things", pictures(colour, range(40)), added="2024-01-01")
            wiki.add_pictures(f"{colour.title()} things", pictures(colour, range(40, 50)), added="2024-06-15")
        wiki.add_pictures("Blue things", pictures("blue", range(40)), added="2024-01-01")
        wiki.add_pictures("""Yellow "things" $(touch it's)""", pictures("yellow", range(40)))
        for colour in collages.LABELS:
            shown = {number: collages.SETS[1 + number % 7] for number in range(210)}
            files = {
                f"Collage {at}.jpg": jpeg(collages.collage(shown[at], at))
                for at in shown
                if colour in shown[at]
            }
            wiki.add_pictures(f"Partly {colour}", files)
        yield wiki


def write_site(folder, wiki):
    """Fills a folder with site defaults, jobs, DAG files and pictures."""
    defaults = {
        "source": {"commons": wiki.settings()},
        "image": {"size": tiny.SIZE},
        "code": [str(folder / "tiny_network.py")],
        "model": {"factory": "tiny_network:build"},
        "train": {"epochs": 6, "batch_size": 16, "learning_rate": 0.05},
        "promote": {"min_test_pictures": 5},
    }
    colours = {"source": {"commons": {"classes": {"red": "Red things", "green": "Green things"}}}}
    stale = {"source": {"folder": "../photos"}, "train": {"folds": 2}}
    stale["promote"] = {"min_test_pictures": 1000, "alert_after": 1}
    files = {
        "site.yaml": json.dumps(defaults),
        "tiny_network.py": FACTORY,
        "jobs/colours.yaml": json.dumps(colours | {"schedule": "@monthly"}),
        "jobs/stale.yaml": json.dumps(stale | {"schedule": "@yearly"}),
        "jobs/broken.yaml": json.dumps(colours | {"shedule": "@daily"}),
        "dags/own.py": OWN_DAGS,
        "python": SLOW_CLUSTER.format(python=sys.executable, site=folder),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "python").chmod(0o755)
    tiny.write_photos(folder / "photos", ["red", "green"], range(30))
    tiny.write_photos(folder / "uploads", ["red"], range(100, 105))
    return folder
