"""One wiki serves the whole suite. A test that changes it does so in categories of its own."""

import io
import json
import wave

import pytest

from imagepipeline_data.sources.commons.settings import CommonsSettings
from imagepipeline_data.sources.commons.source import list_commons
from imagepipeline_data.sources.labelling import ONE_LABEL
from imagepipeline_data.sources.listing import Request
from tests.support import tiny
from tests.support.wiki import jpeg, pictures, running_wiki
from tests.support.wiki_proxy import running_proxy


def silence():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    return buffer.getvalue()


@pytest.fixture(scope="session")
def wiki(tmp_path_factory):
    with running_wiki(tmp_path_factory.mktemp("wiki")) as wiki:
        wiki.add_pictures("Crowd", pictures("yellow", range(520), "Crowd"))
        wiki.add_pictures("Reds", pictures("red", range(12)))
        wiki.add_pictures("Blues", pictures("blue", range(12)))
        wiki.add_pictures("Серая цапля", pictures("green", range(3), "Цапля"))
        wiki.add_pictures("Purples", pictures("red", range(2)) | pictures("blue", range(20, 24)))
        # Birds -> Waders, Seabirds -> Shorebirds (a diamond) -> Birds (a cycle).
        birds = ["Birds", "Waders", "Seabirds", "Shorebirds", "Birds in art", "Birds to check", "Old gulls"]
        for number, name in enumerate(birds):
            wiki.add_pictures(name, pictures("green", range(100 + 2 * number, 102 + 2 * number), name))
        wiki.add_pictures("Gulls", pictures("green", range(120, 123), "Gull"))
        shapes = {"Wide.jpg": (1200, 300), "Tall.jpg": (300, 600), "Small.jpg": (56, 48)}
        wiki.add_pictures(
            "Shapes", {name: jpeg(tiny.picture("red", 500, size)) for name, size in shapes.items()}
        )
        wiki.add_pictures("Sounds and sights", pictures("blue", range(2)))
        with wiki.changes() as change:
            change.edit("Template:Category redirect", "This category has moved to [[:Category:{{{1}}}]].")
            change.edit("Template:Seecat", "#REDIRECT [[Template:Category redirect]]")
            change.edit("Category:Red things", "{{Category redirect|Reds}}")
            change.edit("Category:Grey heron", "{{en|A bird}}{{seecat|1=Category:Серая_цапля}}")
            change.edit("Category:Blue things", "#REDIRECT [[:Category:Blues]]")
            change.edit("Category:Old gulls", "{{Category redirect|Gulls}}")
            change.edit("Category:Loop", "{{Category redirect|Loop}}")
            change.edit("Category:Birds to check", "__HIDDENCAT__[[Category:Birds]]")
            for name in ("Waders", "Seabirds", "Birds in art"):
                change.category(name, "Birds")
            change.category("Shorebirds", "Waders", "Seabirds")
            change.category("Birds", "Shorebirds", "Animals")
            change.category("Nothing yet")
            change.upload("Call.wav", silence(), "Sounds and sights")
            change.edit("File:Never uploaded.jpg", "[[Category:Sounds and sights]]")
        yield wiki


@pytest.fixture
def proxy(wiki, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with running_proxy(wiki) as proxy:
        yield proxy


@pytest.fixture
def listing(proxy, store):
    """Lists a source through the proxy. Keyword arguments are settings, but for those of the request."""

    def listing(
        *, name="model", side=64, as_of=None, labelled=True, select=None, labelling=ONE_LABEL, **settings
    ):
        source = CommonsSettings.model_validate(proxy.settings(**settings))
        return list_commons(source, Request(store, name, side, as_of, labelled, labelling=labelling), select)

    return listing


@pytest.fixture
def job(proxy, tmp_path):
    def job(source=(), **commons):
        tiny.write_model_json(tmp_path / "model.json", 2)
        document = {
            "source": {"commons": proxy.settings(**commons), **dict(source)},
            "model": {"json": "model.json"},
        }
        del document["source"]["commons"]["limits"]["rest_seconds"]  # The releases run these jobs too.
        (tmp_path / "birds.yaml").write_text(json.dumps(document | {"image": {"size": tiny.SIZE}}))
        return tmp_path / "birds.yaml"

    return job
