import threading
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagepipeline.training.batches import Loader, Sampler
from imagepipeline.training.examples import Examples, assign_folds, sample_of
from imagepipeline.training.readers import FeatureReader, Staging, own_shards
from imagepipeline_data.cache import Cache
from imagepipeline_data.storage import Location
from imagepipeline_data.storage.damage import Missing
from imagepipeline_data.storage.local import LocalFileSystem

samplers = st.builds(Sampler, st.integers(1, 300), st.integers(1, 40), st.integers(1, 200), st.integers(0, 9))


def batches(sampler, start, stop):
    return [(batch.step, batch.rows.tolist()) for window in sampler.windows(start, stop) for batch in window]


def examples(labels, weights=None, balance=False):
    count = len(labels)
    columns = {
        "sha1": [f"{at:040x}" for at in range(count)],
        "class_index": pa.array(labels, pa.int32()),
        "weight": pa.array(weights or [None] * count, pa.float32()),
        "shard": [f"shard-{at // 100}" for at in range(count)],
    }
    return Examples.of(pa.table(columns), balance)


class RowNumbers:
    def __init__(self, count, window_size=64):
        self.examples, self.window_size, self.reads = examples([0] * count), window_size, []

    def read(self, rows):
        self.reads.append(rows)
        return rows


@given(samplers)
def test_each_epoch_has_every_picture_once(sampler):
    steps = sampler.steps_per_epoch
    for epoch in range(2):
        found = [rows for _, rows in batches(sampler, epoch * steps, (epoch + 1) * steps)]
        assert sorted(np.concatenate(found)) == list(range(sampler.count))
        assert all(1 <= len(rows) <= sampler.batch_size for rows in found)


@given(samplers, st.integers(0, 50))
def test_a_batch_depends_on_its_step_and_not_on_where_reading_began(sampler, start):
    assert batches(sampler, start, 60) == batches(sampler, 0, 60)[start:]


def test_epochs_and_seeds_bring_other_batches():
    first, second = ([rows for _, rows in batches(Sampler(400, 8, 100, seed), 0, 100)] for seed in (0, 1))
    assert not any(rows in first[50:] or rows in second for rows in first[:50])


@pytest.mark.parametrize(("count", "replicas"), [(101, 2), (101, 3), (101, 7), (3, 5)])
def test_any_number_of_workers_shares_the_same_batches(count, replicas):
    alone = Loader(RowNumbers(count), 16, 0).batches(0, 20)
    shared = [
        Loader(RowNumbers(count), 16, 0, replicas, range(at, at + 1)).batches(0, 20) for at in range(replicas)
    ]
    for whole, *pieces in zip(alone, *shared, strict=True):
        inputs, _, weights, seeds = map(
            np.concatenate, zip(*(each.per_replica[0] for each in pieces), strict=True)
        )
        assert all(len(each.per_replica[0].inputs) for each in pieces)
        assert inputs[weights > 0].tolist() == whole.per_replica[0].inputs.tolist()
        assert seeds[weights > 0].tolist() == whole.per_replica[0].seeds.tolist()
        assert weights.sum() == pytest.approx(1)


def test_a_worker_reads_its_own_shards_a_window_at_a_time():
    reader = RowNumbers(1200, window_size=240)
    list(Loader(reader, 24, 0, 3, range(1, 2)).batches(0, 100))
    assert max(map(len, reader.reads)) == 80
    assert np.unique(np.concatenate(reader.reads)).tolist() == list(range(400, 800))
    assert own_shards([reader.examples], 3, range(1, 2)) == ["shard-4", "shard-5", "shard-6", "shard-7"]


def test_features_come_in_the_order_asked_for_however_the_cache_holds_them(store):
    wanted, cache = examples([0] * 50), Cache(store, store / "features")
    with cache.writer() as writer:
        for at in np.random.default_rng(0).permutation(50):
            writer.add(f"{at:040x}", np.float32([at, -at]).tobytes())
            if at % 7 == 0:
                writer.flush()
    assert FeatureReader(wanted, cache, 2).read(np.array([9, 3, 40])).tolist() == [
        [9, -9],
        [3, -3],
        [40, -40],
    ]
    with pytest.raises(Missing, match="has lost 1 of its entries"):
        FeatureReader(examples([0] * 51), cache, 2)


def test_balancing_evens_out_classes_and_keeps_the_users_weights():
    assert examples([0, 0, 0, 1], balance=True).weights == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])
    assert examples([0, 0, 1, 1], [3, None, 0, 4], balance=True).weights == pytest.approx([1.5, 0.5, 0, 2])


def test_folds_are_stratified_and_keep_duplicates_together():
    labels = np.repeat([0, 1, 2], [100, 20, 10])
    rows = examples(labels).rows.append_column("duplicate_group", [[f"pair {at // 2}" for at in range(130)]])
    folds = assign_folds(rows, 5, seed=0)
    assert all(np.bincount(labels[folds == fold]).tolist() == [20, 4, 2] for fold in range(5))
    assert (folds[::2] == folds[1::2]).all()
    assert (folds != assign_folds(rows, 5, seed=1)).any()


def test_a_sample_has_the_rare_classes_and_keeps_or_evens_out_the_others():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [9000, 996, 4]))
    assert np.bincount(labels[sample_of(labels, 1000, evenly=False)]).tolist() == [900, 100, 4]
    assert np.bincount(labels[sample_of(labels, 900, evenly=True)]).tolist() == [300, 300, 4]


@dataclass(frozen=True)
class Remote(Location):
    """A local folder that says it is not."""

    is_local = False
    file_system = LocalFileSystem()


def test_staging_copies_own_shards_within_its_budget_and_leaves_nothing(tmp_path, listening):
    for name in "abcd":
        (tmp_path / name).write_bytes(name.encode() * 1000)
    staging, done = Staging(Remote("", str(tmp_path))), threading.Event()
    with listening(lambda line: done.set()), staging.staged(["b", "c", "d"], budget_bytes=2500):
        assert done.wait(60)
        places = {name: staging.locate(name) for name in "abcd"}
        assert [name for name, place in places.items() if place.parent.path != str(tmp_path)] == ["b", "c"]
        assert places["c"].read_bytes() == b"c" * 1000
    assert not places["b"].parent.exists()
    assert staging.locate("b").exists()
