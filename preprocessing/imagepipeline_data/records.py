"""TFRecord files and `tf.train.Example` messages, without TensorFlow, which Beam workers lack."""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import google_crc32c

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
CHECKSUM_BYTES = _CHECKSUM.size
HEADER_BYTES = _LENGTH.size + CHECKSUM_BYTES


class DamagedRecord(Exception):
    """The bytes at some offset of a file are not a whole TFRecord."""


def checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    """One record as it stands in a file. The payload starts `HEADER_BYTES` in."""
    length = _LENGTH.pack(len(payload))
    return b"".join((length, checksum(length), payload, checksum(payload)))


def read_records(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each payload in a file, with the offset at which it starts."""
    offset = 0
    while header := stream.read(HEADER_BYTES):
        length = header[: _LENGTH.size]
        if header[_LENGTH.size :] != checksum(length):
            raise DamagedRecord(f"no record starts at byte {offset}")
        payload = stream.read(*_LENGTH.unpack(length))
        if stream.read(_CHECKSUM.size) != checksum(payload):
            raise DamagedRecord(f"the record at byte {offset} is cut short or damaged")
        yield offset + HEADER_BYTES, payload
        offset += HEADER_BYTES + len(payload) + _CHECKSUM.size


def encode_example(features: Mapping[str, bytes | int | Sequence[bytes] | Sequence[int]]) -> bytes:
    example = _example_class()()
    for name, value in features.items():
        feature = example.features.entries.add(name=name).feature
        feature.SetInParent()  # With neither list, TensorFlow reads it as an empty one of any type.
        for each in [value] if isinstance(value, bytes | int) else value:
            (feature.bytes_list if isinstance(each, bytes) else feature.int64_list).values.append(each)
    return example.SerializeToString()


def decode_example(payload: bytes) -> dict[str, Sequence[Any]]:
    """Each feature's list of bytes, floats or integers."""
    return {
        entry.name: next((held.values for _, held in entry.feature.ListFields()), ())
        for entry in _example_class().FromString(payload).features.entries
    }


@functools.cache
def _example_class() -> Any:
    """A message that matches `tf.train.Example` on the wire. Its map is a list, so the bytes are stable."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("values", many, field.TYPE_BYTES)],
        "Floats": [("values", many, field.TYPE_FLOAT)],
        "Integers": [("values", many, field.TYPE_INT64)],
        "Feature": [
            ("bytes_list", one, "Bytes"),
            ("float_list", one, "Floats"),
            ("int64_list", one, "Integers"),
        ],
        "Entry": [("name", one, field.TYPE_STRING), ("feature", one, "Feature")],
        "Features": [("entries", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, label, kind) in enumerate(fields, start=1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
