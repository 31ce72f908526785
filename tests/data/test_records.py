import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagepipeline_data.records import DamagedRecord, decode_example, encode_example, frame, read_records

FEATURES = st.dictionaries(st.text(), st.binary(max_size=300) | st.integers(-(2**63), 2**63 - 1), max_size=4)


@given(st.lists(FEATURES, max_size=5))
def test_examples_survive_a_file_and_lie_at_their_offsets(examples):
    file = b"".join(frame(encode_example(example)) for example in examples)
    records = list(read_records(io.BytesIO(file)))
    decoded = [decode_example(payload) for _, payload in records]
    assert [{name: values[0] for name, values in example.items()} for example in decoded] == examples
    assert all(file[offset : offset + len(payload)] == payload for offset, payload in records)


@given(st.binary(max_size=40), st.data())
def test_any_flipped_bit_or_cut_is_noticed(payload, data):
    file = bytearray(frame(payload))
    at = data.draw(st.integers(1, len(file) - 1))
    with pytest.raises(DamagedRecord):
        list(read_records(io.BytesIO(file[:at])))
    file[at] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(DamagedRecord):
        list(read_records(io.BytesIO(file)))
