"""Plants wrong labels, and decides about them as the review's page does."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import Request, urlopen

from imagepipeline.review.desk import Change
from tests.support import tiny

NEXT = {"red": "green", "green": "blue", "blue": "red"}


def plant(photos, keys):
    """Moves these pictures to the next class, and returns the true label of each new key."""
    truth = {}
    for key in keys:
        colour, name = key.split("/")
        truth[wrong := f"{NEXT[colour]}/was-{colour}-{name}"] = colour
        (photos / key).rename(photos / wrong)
    return truth


def shown(desk, reason):
    """Returns the page's pictures of one section, by key."""
    return {item["key"]: item for item in desk.overview()["items"] if item["reason"] == reason}


def decide(desk, labels):
    """Takes a label for each key. An empty one drops the picture, and None undoes the decision."""
    overview = desk.overview()
    ids = {item["key"]: item["id"] for item in overview["items"]}
    changes = [
        Change(id=ids[key], before=overview["decisions"].get(ids[key]), after=label)
        for key, label in labels.items()
    ]
    assert desk.decide(changes, None) == []


def label_round(url, name, truth):
    """Gives each picked picture `truth(key)` through the server, as the page does. Returns the items."""
    overview = json.load(urlopen(f"{url}?get=overview"))
    items = [item for item in overview["items"] if item["reason"] == "round"]
    changes = [{"id": item["id"], "before": None, "after": truth(item["key"])} for item in items]
    body = json.dumps({"name": name, "changes": changes}).encode()
    assert json.load(urlopen(Request(url, body, {"Content-Type": "application/json"})))["refused"] == []
    return items


@contextmanager
def reviewing(store, *arguments, port=0):
    """Runs the command, and yields its process with what it printed as `facts`."""
    command = tiny.command("review", *arguments, "--store", store, "--port", port, "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.facts = json.loads(process.stdout.readline())
            yield process
        finally:
            process.kill()
