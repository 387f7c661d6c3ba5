"""A reader written from docs/internals.md alone. Python checks every index that it follows."""

import json
import math
import struct
from pathlib import Path

import pyarrow as pa


def _goes_left(test, payload, records, value):
    kind = test >> 25
    if kind in (0, 4):
        threshold = struct.pack("<q", records[payload]) if kind else struct.pack("<I", payload)
        return (
            test >> 24 & 1
            if math.isnan(value)
            else value <= struct.unpack("<d" if kind else "<f", threshold)[0]
        )
    if kind == 1:
        return payload >> value & 1
    words = [records[payload + 1 + at] for at in range(records[payload])]
    return value in words if kind == 3 else value // 64 < len(words) and words[value // 64] >> value % 64 & 1


def walk(arrays, rows):
    """The leaf that each row of numbers and codes reaches in each tree."""
    node_starts, record_starts = arrays["node_starts"], arrays["record_starts"]
    leaves = [[] for _ in rows]
    for tree in range(len(node_starts) - 1):
        words = arrays["nodes"][3 * node_starts[tree] : 3 * node_starts[tree + 1]]
        records = arrays["records"][record_starts[tree] : record_starts[tree + 1]]
        for row, found in zip(rows, leaves, strict=True):
            node = 0
            while not words[3 * node] >> 31:
                child, test, payload = words[3 * node : 3 * node + 3]
                assert child > node
                node = child + (not _goes_left(test, payload, records, row[test & 0xFFFFFF]))
            found.append(node)
    return leaves


def leaves_of(path, table):
    """For a table of floats and strings, with no level that the model lacks."""
    batch = pa.ipc.open_file(Path(path).read_bytes()).get_batch(0)
    arrays = {
        name: column.values.to_pylist()
        for name, column in zip(batch.schema.names[1:], batch.columns[1:], strict=True)
    }
    columns = []
    for index, name in enumerate(json.loads(bytes(arrays["metadata"]))["schema"]["names"]):
        values, levels = table[name].to_pylist(), arrays.get(f"schema/levels.{index}")
        if levels:
            columns.append([0 if value is None else levels.index(value) + 1 for value in values])
        else:
            columns.append([math.nan if value is None else value for value in values])
    return walk(arrays, list(zip(*columns, strict=True)))
