import base64
import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from tests.support import tiny
from tests.support.serving import DEPLOYED, body_of, serving

ROOT = Path(__file__).parents[3]
KSERVES_CLIENT = """
import asyncio, json, sys
from kserve import InferenceRESTClient, RESTConfig

async def ask(url, name, body):
    client = InferenceRESTClient(RESTConfig(protocol="v1"))
    checks = [await client.is_server_live(url), await client.is_model_ready(url, name)]
    print(json.dumps([checks, await client.infer(url, body, name)]))

asyncio.run(ask(*sys.argv[1:], json.load(sys.stdin)))
"""


@pytest.fixture(scope="module")
def predicted(trained, files):
    done = tiny.imagepipeline("predict", "tiny", *files, "--store", trained / "store", "--json", check=True)
    return [{key: each[key] for key in ("label", "scores", "novelty")} for each in json.loads(done.stdout)]


def test_the_serve_extra_brings_no_tensorflow_beam_or_airflow():
    [packages] = DEPLOYED.glob("server/lib/*/site-packages")
    names = {each.name for each in packages.iterdir()}
    assert "openvino" in names and not names & {"tensorflow", "keras", "apache_beam", "airflow"}


def test_started_as_the_manifest_says_it_gives_kserves_client_the_answers_of_predict(
    trained, files, predicted, tmp_path
):
    service = YAML(typ="safe").load(ROOT / "docs/kubernetes/inference-service.yaml")
    [container], name = service["spec"]["predictor"]["containers"], service["metadata"]["name"]
    models = shutil.copytree(trained / "exported", tmp_path / "models", copy_function=shutil.copyfile)
    arguments = [each.replace("/mnt/models", str(models)) for each in container["args"]]
    with serving(tmp_path, *arguments) as server:
        done = subprocess.run(
            [DEPLOYED / "client/bin/python", "-c", KSERVES_CLIENT, server.url, name],
            input=json.dumps(body_of(*(file.read_bytes() for file in files))),
            capture_output=True,
            text=True,
        )
        assert server.get("/v1/models").json() == {"models": [name]}
        assert server.get(f"/v1/models/{name}").json()["name"] == name
        assert "--name" in server.get("/v1/models/tiny").json()["error"]
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[True, True], {"name": name, "version": 2, "predictions": predicted}]


def test_each_of_tf_servings_forms_is_read(server, files, predicted):
    short = {"b64": base64.b64encode(files[0].read_bytes()).decode()}
    answer = server.post(json={"instances": [short, {"image": short}, {"image_bytes": short}]})
    assert answer.json()["predictions"] == predicted[:1] * 3


def test_concurrent_requests_get_their_own_answers(server, files, predicted):
    before = server.metric("imagepipeline_predictions_total")
    with ThreadPoolExecutor(6) as clients:
        answers = list(clients.map(lambda file: server.predict(file.read_bytes()), files * 3))
    assert [each["predictions"][0] for each in answers] == predicted * 3
    assert server.metric("imagepipeline_predictions_total") == before + len(answers)


def test_the_metrics_show_drift_in_recent_pictures(trained, files, tmp_path):
    tiny.picture("yellow", 0).save(strange := tmp_path / "yellow.jpg")
    with serving(tmp_path, trained / "exported") as server:
        server.predict(*(file.read_bytes() for file in files))
        assert server.metric("imagepipeline_drift") == 0 and server.metric("imagepipeline_novel") < 0.3
        assert server.metric("imagepipeline_validation_share") == pytest.approx(1)
        assert server.predict(*[strange.read_bytes()] * 42)["predictions"][0]["novelty"] == 1
        assert server.metric("imagepipeline_drift") == 1 and server.metric("imagepipeline_novel") >= 2 / 3


def test_a_bad_picture_fails_only_itself_and_no_url_is_fetched(server, files, predicted):
    good = files[0].read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as bait:
        bad = body_of(b"", good[:300], b"<html>")["instances"]
        bad += [{"image": f"http://127.0.0.1:{bait.getsockname()[1]}/a.jpg"}, {"image": None}, "é", []]
        wrapped = {"image": {"b64": base64.encodebytes(good).decode()}}
        first, *failed, last = server.post(json={"instances": [wrapped, *bad, wrapped]}).json()["predictions"]
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert first == last == predicted[0]
    assert [list(each) for each in failed] == [["error"]] * len(bad)
    assert server.predict()["predictions"] == []


def test_every_spelling_of_base64_is_read(server, files, predicted):
    for file in (files[0].read_bytes() + b"\0" * extra for extra in range(3)):
        plain, url_safe = base64.b64encode(file).decode(), base64.urlsafe_b64encode(file).decode()
        wrapped = base64.encodebytes(file).decode().replace("\n", "\r\n")
        spellings = [url_safe, plain.rstrip("="), url_safe.rstrip("="), wrapped, wrapped.replace("=", "")]
        spellings += [f"data:image/jpeg;base64,{plain}", f"DATA:;charset=utf-8;base64,{wrapped}"]
        answer = server.post(json={"instances": [{"image": each} for each in spellings]}).json()
        assert url_safe != plain and answer["predictions"] == predicted[:1] * len(spellings)


@pytest.mark.parametrize("content", [b"", b"\xff", b"[1]", b'{"instances": {}}', b"[" * 100_000], ids=len)
def test_a_body_of_another_form_is_told_the_right_one(server, content):
    answer = server.post(content=content)
    assert answer.status_code == 400 and '{"instances"' in answer.json()["error"]


def test_the_routes_describe_the_model(server):
    assert server.get("/v1/models").json() == {"models": ["tiny"]}
    facts = server.get("/v1/models/tiny").json()
    assert (facts["version"], facts["ready"], facts["runtime"]) == (2, True, "OpenVINO in float32")
    assert facts["classes"] == ["<b>red", "blue", "green"]
    assert (server.get("/health").status_code, server.get("/v1/models/other").status_code) == (200, 404)
    listening = [
        each.laddr.ip for each in psutil.Process(server.process.pid).net_connections() if not each.raddr
    ]
    assert listening == ["127.0.0.1"]


def test_a_token_guards_all_but_health_and_the_page(trained, tmp_path):
    (tmp_path / "token").write_text("\ufeffsesame\r\n")
    with serving(tmp_path, trained / "exported", "--token-file", tmp_path / "token") as server:
        for given, status in (("", 401), ("Bearer sesam", 401), ("bearer sesame", 200)):
            options = {"headers": {"Authorization": given}}
            answers = [server.get(path, **options) for path in ("/metrics", "/v1/models", "/v1/models/tiny")]
            assert {each.status_code for each in (*answers, server.post(json=body_of(), **options))} == {
                status
            }
        assert server.get("/health").status_code == 200
        assert "<title>" in server.get("/", headers={"Accept": "text/html"}).text
