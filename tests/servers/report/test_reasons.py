"""The pages that show why a model gave its answers, and what a version fixed and broke."""

import imagepipeline
from tests.support import damage, tiny
from tests.support.explanations import red_corner
from tests.support.layout import assert_readable_at_any_width


def test_maps_neighbours_and_broken_pictures_can_be_read_at_any_width(page, trained, store, tmp_path):
    stricter = ["promote.unknown=0.5", "promote.override=to have mistakes", "train.epochs=7"]
    result = imagepipeline.run(trained / "tiny.yaml", stricter, store=store)
    red_corner(140).save(tmp_path / "wide.png")
    tiny.picture("green", 0, (40, 90)).save(tmp_path / "tall.png")
    commands = {
        tmp_path / "why.html": ("explain", "birds", tmp_path / "wide.png", tmp_path / "tall.png"),
        tmp_path / "diff.html": ("models", "diff", "birds", 1, result["version"]),
    }
    for out, arguments in commands.items():
        assert damage.command(*arguments, "--out", out, "--store", store).code == 0
    for file, has_maps in zip((result["report"], *commands), (True, True, False), strict=True):
        page.goto(f"file://{file}")
        assert_readable_at_any_width(page)
        boxes = [each.bounding_box() for each in page.locator(".heated img:visible").all()]
        assert bool(boxes) == has_maps and boxes[::2] == boxes[1::2]
        assert page.evaluate("[...document.images].every(each => each.naturalWidth)")
