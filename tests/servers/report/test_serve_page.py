"""The page of `serve`, as somebody who drops things on it meets it."""

import io
import re
import sys

import httpx
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage import Store
from tests.support import tiny
from tests.support.explanations import assert_finds_the_corner, red_corner
from tests.support.layout import assert_readable_at_any_width
from tests.support.serving import body_of, serving

LIMIT = 768 << 10  # In base64, this fills a request of 1 MB.


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    arguments = ("birds", "--store", trained / "store", "--max-megabytes=1")
    with serving(tmp_path_factory.mktemp("server"), *arguments, python=sys.executable) as started:
        yield started


@pytest.fixture
def opened(page, server):
    page.goto(server.url)
    expect(page.locator("#drop")).to_be_visible()
    return page


def photo(folder, name="photo.jpg", colour="red"):
    tiny.picture(colour, 2).save(folder / name, quality=92)
    return folder / name


def choose(page, file):
    """Returns the file's card, once it has its answer."""
    page.locator("#files").set_input_files(file)
    card = page.locator("article", has_text=file.name)
    card.locator("h2, .upset").wait_for()
    return card


def drop(page, files=(), link=None):
    """Drags as the desktop does, which no script in the page can."""
    items = [{"mimeType": "text/uri-list", "data": link}] if link else []
    data = {"items": items, "files": list(map(str, files)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": 600, "y": 200, "data": data})


def test_a_foreign_picture_is_headed_as_unfamiliar_and_a_familiar_one_by_its_class(opened, classes, tmp_path):
    familiar = choose(opened, photo(tmp_path))
    expect(familiar.locator("h2")).to_have_text(classes["red"])
    expect(familiar.locator("li span")).to_have_text([re.compile(r"^\d+\.\d%$")] * 3)
    expect(familiar).to_contain_text("less familiar than")
    expect(familiar.locator(".notice")).to_have_count(0)

    Image.new("RGB", (60, 80), "white").save(tmp_path / "leaflet.png")
    foreign = choose(opened, tmp_path / "leaflet.png")
    expect(foreign.locator("h2")).to_have_text("Unfamiliar picture")
    expect(foreign.locator(".notice")).to_contain_text("do not rely on its answer")
    expect(foreign).to_contain_text("Novelty 1.00: it is less familiar than 100.0% of the pictures")


def test_long_names_of_classes_and_files_wrap_between_their_words(opened, tmp_path):
    choose(opened, photo(tmp_path, f"{'DSC00123' * 20}.jpg"))
    choose(opened, photo(tmp_path, colour="green"))
    assert_readable_at_any_width(opened)


@pytest.mark.parametrize("name", ["scan.tiff", "phone.heic"])
def test_a_format_that_the_browser_cannot_show_appears_as_the_model_saw_it(opened, tmp_path, name):
    pillow_heif.register_heif_opener()
    card = choose(opened, photo(tmp_path, name))
    expect(card.locator("img").first).to_have_js_property("naturalWidth", tiny.SIZE)


def test_a_file_that_is_no_picture_gets_a_reason_and_no_broken_image(opened, tmp_path):
    (tmp_path / "notes.txt").write_text("Gulls")
    card = choose(opened, tmp_path / "notes.txt")
    expect(card.locator(".upset")).to_contain_text("picture")
    expect(card.locator("img")).to_have_count(0)


def test_a_file_is_refused_unsent_by_its_own_size_and_the_largest_that_fits_is_answered(
    opened, server, tmp_path
):
    jpeg, most = photo(tmp_path).read_bytes(), server.get("/v1/models/birds").json()["max_file_bytes"]
    assert LIMIT - 100 < most < LIMIT
    (tmp_path / "fits.jpg").write_bytes(jpeg.ljust(most, b"\0"))
    expect(choose(opened, tmp_path / "fits.jpg").locator("h2")).to_be_visible()

    asked = []  # The server's count would include the first file's heat map, which comes later.
    opened.on("request", lambda request: asked.append(request.url))
    (tmp_path / "large.jpg").write_bytes(jpeg.ljust(950_000, b"\0"))
    expect(choose(opened, tmp_path / "large.jpg")).to_contain_text(
        "It has 0.9 MB, and this server takes files of up to 0.7 MB."
    )
    assert not [url for url in asked if ":predict" in url]


def test_a_dropped_folder_is_classified_with_its_progress_shown_and_can_be_stopped(opened, tmp_path):
    folder = tiny.write_photos(tmp_path / "holiday", numbers=range(200, 210))
    (folder / ".DS_Store").touch()
    drop(opened, [folder])
    expect(opened.locator("article h2")).to_have_count(30)
    expect(opened.locator("#progress")).to_be_hidden()

    held = []
    opened.route("**/*:predict*", lambda route: held.append(route))
    with opened.expect_request("**/*:predict*"):
        drop(opened, [folder])
    expect(opened.locator("#progress")).to_contain_text("Classifying 1 of 30")
    opened.get_by_role("button", name="Stop").click()
    held[0].continue_()
    expect(opened.locator("#progress")).to_be_hidden()
    expect(opened.locator("article")).to_have_count(31)


def test_a_dropped_link_or_empty_folder_is_explained(opened, server, tmp_path):
    drop(opened, link=f"{server.url}/health")
    expect(opened.locator("#note")).to_contain_text("Save the picture, and drop the file.")
    drop(opened, [tmp_path])
    expect(opened.locator("#note")).to_have_text("That folder has no files.")


def test_the_page_says_what_stands_in_the_way_and_follows_the_version(page, store, tmp_path):
    (tmp_path / "token").write_text("sesame")
    arguments = ("birds", "--store", store, "--poll-seconds=0.1", "--token-file", tmp_path / "token")
    trouble = page.locator("#trouble")
    with serving(tmp_path, *arguments, python=sys.executable) as server:
        page.goto(server.url)
        expect(trouble).to_have_text("This server needs its token.")
        drop(page, [photo(tmp_path)])
        expect(page.locator("#note")).to_have_text("The file was not sent.")
        for token in ("sesam", "sesamő"):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(trouble).to_contain_text("That token is wrong.")
            expect(page.locator("#drop")).to_be_hidden()
        page.get_by_label("Token").fill("sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#about")).to_contain_text("Version 2")
        expect(page.locator("#trouble:visible, #login:visible, #stale:visible")).to_have_count(0)
        expect(choose(page, photo(tmp_path))).to_contain_text("by version 2")

        Registry(Store.at(store), "birds").roll_back()
        expect(page.locator("#about")).to_contain_text("Version 1")
        store.rename(tmp_path / "away")
        expect(page.get_by_text("This version may be out of date.")).to_be_visible()
    expect(trouble).to_contain_text("The server does not answer.")


def test_an_answer_has_its_heat_map_over_its_picture(opened, classes, tmp_path):
    red_corner(140).save(tmp_path / "wide.png")
    card = choose(opened, tmp_path / "wide.png")
    expect(card).to_contain_text(f"Yellow speaks most for {classes['red']}")
    picture, heat = card.locator(".heated img").all()
    assert picture.bounding_box() == heat.bounding_box()
    shown = np.asarray(Image.open(io.BytesIO(heat.screenshot())).convert("L").resize((10, 4)))
    assert shown[:2, 5:7].mean() > 1.5 * shown[2:].mean()
    assert_readable_at_any_width(opened)


def test_explain_gives_a_map_and_nothing_of_the_training_pictures(server, classes):
    def explain(*files, **params):
        return httpx.post(
            f"{server.url}/v1/models/birds:explain",
            params=params,
            json=body_of(*files),
            trust_env=False,
            timeout=60,
        )

    file = tiny.as_jpeg(red_corner())
    failed, explanation = explain(b"", file).json()["explanations"]
    assert list(failed) == ["error"] and explanation["map_of"] == classes["red"]
    assert_finds_the_corner(explanation | {"map_of": "red"})
    del explanation["map"], explanation["map_of"]
    assert [explanation] == server.predict(file)["predictions"]
    assert explain(file, label="blue").json()["explanations"][0]["map_of"] == "blue"
    assert [each.status_code for each in (explain(file, label="rose"), explain(*[file] * 65))] == [400, 413]
