"""A store that was copied to HDFS, and damaged there."""

import json

import imagepipeline
from imagepipeline.artifacts import layout
from imagepipeline.artifacts.registry import Registry
from imagepipeline_data.storage import Location
from tests.support import tiny
from tests.support.damage import command, damage


def test_verify_finds_and_repairs_damage_on_hdfs(store, tmp_path):
    def verify(*options):
        ended = command("verify", *options, "--store", store.root, "--json")
        return ended.code, {each["file"]: each["status"] for each in json.loads(ended.stdout)["problems"]}

    imagepipeline.run(tiny.write_job(tmp_path), store=tmp_path / "local")
    Location.parse(tmp_path / "local").copy_to(store.root)
    assert verify() == (0, {})

    segment, _ = next(layout.FEATURES.find(store))
    model = damage(Registry(store, "tiny").current().folder / "head.npz", "flipped")
    reparable = [
        damage(segment, "flipped"),
        damage(store / "registry/tiny/history/00000001.json", "cut"),
        damage(store / "ledgers/tiny/00000001.parquet", "removed"),
    ]
    code, found = verify()
    assert (code, found.keys()) == (1, {file.uri for file in reparable})
    assert verify("--repair") == (1, dict.fromkeys(found, "repaired") | {model.uri: "damaged"})

    store.replace(model, (tmp_path / "local" / store.relative(model)).read_bytes())
    assert verify() == (0, {})
