"""TensorBoard's HParams tab, on two trainings that differ only in their pictures."""

import re
import subprocess
import sys

from playwright.sync_api import expect

from imagepipeline.artifacts.runs import Run
from imagepipeline_data.storage import Location


def test_each_training_is_a_row_named_after_its_model_and_run(browser, birds, tmp_path):
    runs = [Run.open((birds.store / each.run).uri) for each in birds.history().promotions.values()]
    for run in runs:
        (run.output("train") / "tensorboard").copy_to(Location.parse(tmp_path / run.folder.name))
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path, "--load_fast=false"]
    with subprocess.Popen(
        [*command, "--host=127.0.0.1", "--port=0"], stderr=subprocess.PIPE, text=True
    ) as board:
        try:
            url = next(found[0] for line in board.stderr if (found := re.search(r"http://127\S+", line)))
            page = browser.new_page(viewport={"width": 1600, "height": 900})
            page.goto(f"{url}#hparams", timeout=0)
            rows = page.locator("tf-hparams-table-view")
            for run in runs:
                expect(rows.get_by_text(f"birds/{run.folder.name}", exact=True)).to_be_visible()
            page.close()
        finally:
            board.terminate()
