"""`imagepipeline review` in a real browser."""

import json
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from playwright.sync_api import expect

import imagepipeline
from imagepipeline.artifacts.registry import Registry
from imagepipeline.artifacts.reviews import Review
from imagepipeline.artifacts.runs import Run
from imagepipeline_data.storage import Store
from tests.support import collages, tiny
from tests.support.damage import command
from tests.support.layout import PHONE, assert_readable_at_any_width
from tests.support.reviewing import plant, reviewing
from tests.support.verdicts import beside_report, rows_of


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A bare folder with 20 wrong labels, trained once. Returns the folder, the settings and the truth."""
    folder = tmp_path_factory.mktemp("planted")
    photos = tiny.write_photos(folder / "photos")
    truth = plant(
        photos,
        [
            f"{colour}/{number:03d}.jpg"
            for number in range(7)
            for colour in tiny.COLOURS
            if colour != "yellow"
        ][:20],
    )
    model = tiny.write_model_json(folder / "model.json")
    settings = [
        f"model.json={model}",
        f"image.size={tiny.SIZE}",
        "train.epochs=6",
        "train.learning_rate=0.05",
    ]
    assert imagepipeline.run(photos, settings, store=folder / "store")["version"] == 1
    return photos, settings, truth


@pytest.fixture
def store(planted, tmp_path):
    return shutil.copytree(planted[0].parent / "store", tmp_path / "store")


@pytest.fixture
def server(store):
    with reviewing(store, "photos") as server:
        yield server


def opened(page, server):
    page.goto(server.facts["url"])
    expect(page.locator("#status")).to_contain_text("left")
    return page


def current(page):
    return page.locator(".card[aria-current] > img").get_attribute("alt")


def card(page, key):
    return page.locator(".card").filter(has=page.get_by_alt_text(key, exact=True))


def saved(page, store, name="photos"):
    expect(page.locator("#status")).to_contain_text("All saved")
    return {each.key: each.label for each in Review(Store.at(store), name).refresh().decisions.values()}


def test_twenty_planted_labels_take_one_key_each_and_the_next_run_uses_them(page, server, store, planted):
    photos, settings, truth = planted
    opened(page, server)
    expect(page.locator("#suspect h3").first).to_contain_text(", looks like ")
    expect(page.locator(".card > img").first).to_have_js_property("naturalWidth", 56)
    expect(page.locator("#suspect .examples").first.locator("img")).to_have_count(3)
    assert_readable_at_any_width(page)

    seen = []
    for _ in range(sum(server.facts["waiting"].values())):
        seen.append(key := current(page))
        if key not in truth:
            page.keyboard.press("k")
        elif page.locator("#accept").is_enabled():
            page.keyboard.press("a")
        else:  # A test picture, which has no suggestion.
            page.keyboard.press(str(["blue", "green", "red"].index(truth[key]) + 1))
    expect(page.locator("#message")).to_contain_text("Nothing is waiting")
    assert truth.keys() <= saved(page, store).keys() and len(seen) <= 24
    assert 0 < page.locator("#test .card").count() < 10 and "looks like" not in page.inner_text("#test")

    result = imagepipeline.run(photos, settings, store=store)
    manifest = Registry(Store.at(store), "photos").version(2).manifest().to_pylist()
    assert {row["key"]: row["label"] for row in manifest if row["key"] in truth} == truth
    assert not {row["key"] for row in rows_of(beside_report(result, "suspects.csv"))} & {*seen}
    opened(page, server)
    expect(page.locator("#earlier summary")).to_have_text(f"{len(seen)} earlier decisions")
    assert not any(card(page, key).count() for key in seen)

    page.click("#earlier summary")
    card(page, seen[0]).get_by_role("button", name="Undo").click()
    assert saved(page, store).keys() == {*seen[1:]}


def test_each_action_has_a_key_and_outlasts_a_reload(page, server, store):
    keys = []
    opened(page, server)
    page.evaluate("() => { fetch = () => new Promise(() => {}) }")  # Nothing gets through before the reload.
    for presses in (["k"], ["d"], ["c", "l", "u", "Enter"], ["z", "d"]):
        keys.append(current(page))
        for each in presses:
            page.keyboard.press(each)
    expect(page.locator("#large")).to_have_attribute("alt", current(page))  # The zoom has moved on too.
    page.keyboard.press("Escape")
    page.reload()
    expected = dict(zip(keys, [keys[0].split("/")[0], None, "blue", None], strict=True))
    assert saved(page, store) == expected
    expect(card(page, keys[1])).to_contain_text("Dropped")
    assert current(page) not in keys

    for key in (keys[3], keys[2]):
        page.keyboard.press("u")
        del expected[key]
        assert (saved(page, store), current(page)) == (expected, key)
    group = page.locator(".group:has([aria-current]) .card > img").evaluate_all(
        "(all) => all.map((each) => each.alt)"
    )
    page.keyboard.press("Shift+A")
    assert saved(page, store).keys() == {*expected, *group} >= {*keys}
    page.keyboard.press("u")
    assert saved(page, store) == expected
    page.keyboard.press("ArrowLeft")
    assert current(page) == keys[1]


def test_the_zoom_explains_a_suspect_and_never_a_test_picture(page, server):
    suggested = opened(page, server).locator("#suspect h3 b").nth(1).inner_text()
    page.keyboard.press("z")
    expect(page.locator("#why")).to_contain_text(f"Where version 1 sees {suggested}")
    expect(page.get_by_alt_text("Heat map")).to_be_visible()
    expect(page.locator("#why figure")).to_have_count(3)
    assert not page.locator("#why").get_by_alt_text(current(page)).count()
    assert_readable_at_any_width(page)

    page.keyboard.press("z")
    page.get_by_role("link", name="Test pictures").click()
    page.keyboard.press("z")
    expect(page.locator("#zoom h2")).to_have_text(f"Labelled {current(page).split('/')[0]}")
    expect(page.locator("#why")).to_be_empty()
    with httpx.Client(base_url=server.facts["url"], trust_env=False) as http:
        [item] = (each for each in http.get("?get=overview").json()["items"] if each["key"] == current(page))
        assert item["suggested"] is None and http.get(f"?get=reasons&id={item['id']}").status_code == 422


def test_a_second_tab_cannot_overwrite_unseen_and_a_killed_server_loses_nothing(page, server, store):
    other = opened(page.context.new_page(), server)
    first = current(opened(page, server))
    # The other tab does not get to ask what is new.
    other.route(
        "**/*",
        lambda route: (
            route.abort() if '"changes":[]' in (route.request.post_data or "") else route.continue_()
        ),
    )
    page.keyboard.press("d")
    assert saved(page, store) == {first: None}
    other.keyboard.press("k")
    expect(other.locator("#message")).to_contain_text("decided in another tab")
    expect(card(other, first)).to_contain_text("Dropped")

    server.kill(), server.wait()
    second = current(page)
    page.keyboard.press("d")
    expect(page.locator("#status")).to_contain_text("1 action not saved")
    expect(page.locator("#message")).to_contain_text("Start it again")
    with reviewing(store, "photos", port=urlsplit(server.facts["url"]).port):
        assert saved(page, store) == {first: None, second: None}


def test_it_listens_on_loopback_and_another_site_can_neither_read_nor_change_it(
    page, server, store, tmp_path
):
    url = server.facts["url"]
    listening = [
        each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    item = httpx.get(url, params={"get": "overview"}, trust_env=False).json()["items"][0]
    body = json.dumps({"name": "photos", "changes": [{"id": item["id"], "before": None, "after": ""}]})
    attempts = """async ([url, sha1, body]) => {
        const post = (options) => fetch(url, {method: "POST", body, ...options}).catch(() => null);
        await post({mode: "no-cors"});
        await post({headers: {"Content-Type": "application/json"}});
        const image = Object.assign(new Image(), {src: `${url}?get=picture&size=grid&sha1=${sha1}`});
        const got = await Promise.allSettled([fetch(`${url}?get=overview`), image.decode()]);
        const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), {src: url}));
        await new Promise((loaded) => frame.onload = loaded);
        return got.map((each) => each.status);
    }"""
    (site := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        assert page.evaluate(attempts, [url, item["sha1"], body]) == ["rejected", "rejected"]
        other.shutdown()
    assert not page.frames[1].locator("#review").count()
    rebound = httpx.get(url, params={"get": "overview"}, headers={"Host": "site.test"}, trust_env=False)
    assert rebound.status_code == 403 and not (store / "reviews").exists()

    opened(page, server)  # The same change is taken from the page itself.
    page.evaluate(
        "(body) => fetch('', {method: 'POST', body, headers: {'Content-Type': 'application/json'}})", body
    )
    assert saved(page, store) == {item["key"]: None}


def test_a_port_in_use_is_named(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = command("review", "photos", "--store", store, "--port", taken.getsockname()[1])
    assert ended.code == 2 and "Change --port" in ended.stderr


def test_several_labels_by_touch(browser, tmp_path):
    job = collages.write_job(tmp_path, preprocess=tiny.ONE_WORKER)
    labels = collages.write_collages(tmp_path / "collages")
    lacking = [file for file, colours in labels.items() if colours == ("blue", "red")][:8]
    collages.write_manifest(tmp_path / "labels.csv", labels | dict.fromkeys(lacking, ("blue",)))
    imagepipeline.run(job, store=(store := tmp_path / "store"))

    with (
        reviewing(store, "tiny") as server,
        browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as phone,
    ):
        page = opened(phone.new_page(), server)
        group = page.locator("#suspect .group").filter(has_text="Also looks like red")
        first, second = (group.locator(".card > img").nth(at).get_attribute("alt") for at in (0, 1))
        if current(page) != first:
            card(page, first).tap()
        page.tap("#accept")
        assert current(page) == second
        page.tap("#choose")
        assert len({each.get_attribute("src") for each in page.locator("#classes img").all()}) == 3
        for name in ("blue", "green", "red"):
            page.locator("#classes").get_by_role("button", name=name).tap()
        page.tap("#apply")
        assert saved(page, store, "tiny") == {first: "blue;red", second: "green;red"}
        expect(card(page, second)).to_contain_text("Now green, red")
        page.locator(".card[aria-current]").tap()
        expect(page.locator("#large")).to_be_visible()
    result = imagepipeline.run(job, store=store, until="ingest")
    assert "relabelled 2" in " ".join(Run.open(result["run"]).notes)


def test_held_back_pictures_and_a_round_are_settled_on_one_page(page, store, planted, tmp_path):
    photos, settings = shutil.copytree(planted[0], tmp_path / "photos"), planted[1]
    for number in range(500, 512):
        tiny.picture("green", number).save(photos / f"red/junk-{number}.jpg")
    assert imagepipeline.run(photos, settings, store=store)["held_back"] == 12
    pool, file = tiny.write_photos(tmp_path / "pool", ["blue"], range(900, 902)), tmp_path / "round.csv"
    assert command("pick", "photos", pool, "--count=2", "--out", file, "--store", store).code == 0

    with reviewing(store, "photos", file) as server:
        expect(opened(page, server).locator("#round h3")).to_have_text("Looks like blue")
        expect(page.locator("#held-back h3")).to_have_text("Labelled red, looks like green")
        expect(page.locator("#round .card > img").first).to_have_js_property("naturalWidth", 56)
        expect(page.locator("#keep")).to_be_disabled()  # A picked picture has no label to keep.
        expected = {}
        for press, label in (("a", "blue"), ("3", "red"), ("k", "red"), ("a", "green"), ("d", None)):
            expected[current(page)] = label
            page.keyboard.press(press)
        assert saved(page, store) == expected
    assert ["junk" in key for key in expected] == [False, False, True, True, True]
    listed = Run.open(imagepipeline.run(photos, settings, store=store, until="ingest")["run"]).pictures()
    labels = dict(zip(listed["key"].to_pylist(), listed["label"].to_pylist(), strict=True))
    assert {key: labels.get(key) for key in expected} == expected
