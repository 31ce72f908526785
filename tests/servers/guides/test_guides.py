"""Runs the guides' commands as they stand, one guide after another. A site file makes the model tiny."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import tiny
from tests.support.training import HOOKS

GUIDES = Path(__file__).parents[3] / "docs/guides"
BIRDS = {"birds/gull": "red", "birds/heron": "green", "birds/tern": "blue", "more/stork": "yellow"}


def test_the_guides_work_from_the_first_model_to_a_rollback(tmp_path):
    for folder, colour in BIRDS.items():
        (tmp_path / folder).parent.mkdir(exist_ok=True)
        (tiny.write_photos(tmp_path, [colour]) / colour).rename(tmp_path / folder)
    tiny.write_photos(tmp_path / "uploads", numbers=range(200, 215))
    tiny.picture("red", 300).save(tmp_path / "new.jpg")
    site = {"model": {"factory": "training_hooks:under_our_head"}, "code": [str(HOOKS)]}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "IMAGEPIPELINE_STORE": str(tmp_path / "store"),
        "IMAGEPIPELINE_SITE": str(tmp_path / "site.yaml"),
    }

    def follow(guide):
        blocks = re.findall(r"^```sh\n(.*?)^```", (GUIDES / guide).read_text(), re.DOTALL | re.MULTILINE)
        script = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n" + "".join(blocks)
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    first = follow("first-model.md")
    assert "promoted as version 1" in first and "new.jpg\tgull\t" in first and "45 pictures" in first
    better = follow("better-model.md")
    assert "promoted as version 2" in better and "promoted as version 3" in better
    deployed = follow("deploying.md")
    assert '"label":"seabird"' in deployed and "Nothing is new" in deployed
    assert '"drift": false' in deployed  # The uploads are like the training pictures.
    assert "The current version of birds is 2" in deployed and (tmp_path / "served/model.onnx").exists()
