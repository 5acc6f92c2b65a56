"""Without a broker, and small, so that the test of bounds can run them too."""

import random

import numpy as np
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamboost.kafka.messages import Messages, pack
from streamboost.kernels.wire import records
from streamboost.sources.json_columns import JsonTable

draw = random.Random(0)
KEYS = [None, *(draw.randbytes(size) for size in [*range(20), 64, 9000])]
VALUES, TIMES = KEYS[::-1], [draw.randrange(2**41) for _ in KEYS]


def test_keys_go_to_the_partitions_that_the_client_chooses():
    messages, found = pack(KEYS, VALUES), np.empty(len(KEYS), np.int64)
    records.partition_keys(messages.data, messages.index, 7, found)
    assert found.tolist() == [-1, *((murmur2(key) & 0x7FFFFFFF) % 7 for key in KEYS[1:])]


def test_records_are_written_as_the_client_writes_them_and_are_read_back():
    builder, messages = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**20), pack(KEYS, VALUES)
    expected = list(zip(range(len(KEYS)), TIMES, KEYS, VALUES, [()] * len(KEYS), strict=True))
    for each in expected:
        builder.append(*each)
    body = builder.build()[builder.header_size_in_bytes() :]
    messages.index[:, records.TIMESTAMP] = TIMES
    for room in 0, 9050, 12_000, 20_000:
        count, size = records.write_records(
            messages.data, messages.index, 0, TIMES[0], data := np.empty(room, np.uint8)
        )
        assert body.startswith(data[:size].tobytes())
    assert (count, size) == (len(KEYS), len(body))
    index = np.zeros_like(messages.index)
    for cut in [*range(1, size, 97), size]:
        batch = np.array([[cut, count, 0, TIMES[0], 1, 0]])
        assert records.index_records(data[:cut].copy(), batch, index) == (cut == size)
    assert list(Messages(data, index)) == expected


def test_json_that_is_cut_anywhere_is_left_alone():
    whole = r'{"a key of some length": [-12345678.901234567e-8, "é😀\ud83d\ude00\n", -Infinity, {"": false}]}'.encode()
    for size in range(1, len(whole) + 1):
        table = JsonTable(np.frombuffer(bytearray(whole[:size]), np.uint8), np.array([0]), np.array([size]), 2**20)
        assert table.is_read[0] == (size == len(whole))
    (column,) = table.columns().values()
    assert column.members[1].to_pylist() == ["é😀😀\n"]
