"""The review on a model's page: who is offered it, and who can use it."""

from playwright.sync_api import expect

from imagepipeline.artifacts.reviews import Review, ReviewEntry
from tests.support.pages_server import open_model

PATH = "/imagepipeline/models/birds/review"


def test_one_who_may_trigger_the_dag_reviews_in_airflows_frame(server, browser, birds):
    page = server.log_in(browser, "operator")
    frame = open_model(page, "birds")
    frame.get_by_role("link", name="Review labels").click()
    card = frame.locator("#suspect .card").first
    expect(frame.locator("#suspect h3").first).to_have_text("Labelled blue, looks like red")
    expect(card.locator("img")).to_have_js_property("naturalWidth", 56)

    page.keyboard.press("a")
    expect(card).to_contain_text("Now red")
    expect(frame.locator("#status")).to_contain_text("All saved")
    review = Review(birds.store, "birds").refresh()
    assert [(each.was, each.label) for each in review.decisions.values()] == [("blue", "red")]
    assert ReviewEntry.read(review.journal.entry(review.length)).by == "operator"

    page.keyboard.press("u")
    expect(card).not_to_contain_text("Now red")
    expect(frame.locator("#status")).to_contain_text("All saved")
    page.close()


def test_no_other_user_and_no_other_site_can_read_or_change_it(server, viewer, birds):
    operator = server.client("operator")
    item = operator.get(PATH, params={"get": "overview"}).json()["items"][0]
    change = {"name": "birds", "changes": [{"id": item["id"], "before": None, "after": ""}]}
    picture = {"get": "picture", "sha1": item["sha1"], "size": "grid"}
    assert "Review labels" not in viewer.get("/imagepipeline/models/birds").text
    assert "the right to trigger" in viewer.get(PATH).text

    for client, headers, status in (
        (server.client(), {}, 401),
        (viewer, {}, 403),
        (operator, {"Sec-Fetch-Site": "same-site"}, 403),
        (operator, {"Origin": "http://localhost:1"}, 403),
        (operator, {"Origin": "null"}, 403),
    ):
        assert client.get(PATH, params=picture, headers=headers).status_code == status
        assert client.post(PATH, json=change, headers=headers).status_code == status
    assert operator.post(PATH, json=change, headers={"Content-Type": "text/plain"}).status_code == 415
    assert not Review(birds.store, "birds").refresh().decisions
