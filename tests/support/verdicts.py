"""Reads what a run left for its user."""

import csv
import json
from pathlib import Path


def reasons(result):
    return " ".join(result["verdict"]["reasons"])


def beside_report(result, name):
    return Path(result["report"]).with_name(name)


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def details(result, name="verdict.json"):
    return json.loads(beside_report(result, name).read_text())
