"""Named arrays in one Arrow IPC file, with a format version and a checksum of every byte.

The file has one row. Each column is a list that holds one whole array, so their lengths may differ.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location, is_url, redacted, resolve_location

FORMAT_VERSION = 2

_VERSION_KEY = b"gpuforest.format"
_CHECKSUM = "crc32"
_CHECKSUM_BYTES = 4
_ARROW_MAGIC = b"ARROW1"


class ModelFileError(ValueError):
    """A file is damaged, is not a gpuforest model, or is in a newer format. It is a `ValueError`.

    Examples
    --------
    >>> import pathlib, gpuforest
    >>> _ = pathlib.Path("notes.txt").write_text("not a model")
    >>> try:
    ...     gpuforest.load("notes.txt")
    ... except gpuforest.ModelFileError as error:
    ...     print(error)
    notes.txt is not a gpuforest model file.
    """


@contextmanager
def as_model_file_error(path: Location) -> Iterator[None]:
    """Turn any error in interpreting a file's contents into a `ModelFileError` that names the file."""
    try:
        yield
    except ModelFileError:
        raise
    # Arrow raises OSError for bad metadata, even in a buffer.
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(f"{redacted(path)} is damaged or incomplete: {cause}.") from error


def write_arrays(path: Location, arrays: Mapping[str, pa.Array]) -> None:
    with atomic_write(path) as temporary:
        _write_batch(pa.OSFile(str(temporary), "wb"), arrays)
        position, checksum = _compute_checksum_of(temporary)
        with temporary.open("rb+") as file:
            file.seek(position)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))


def serialize_arrays(arrays: Mapping[str, pa.Array]) -> np.ndarray:
    """Return the bytes that `write_arrays` would write."""
    _write_batch(counter := pa.MockOutputStream(), arrays)
    contents = pa.allocate_buffer(counter.size())
    _write_batch(pa.FixedSizeBufferWriter(contents), arrays)
    position, checksum = _compute_checksum(contents, _only_row("", contents))
    result = np.frombuffer(contents, np.uint8)
    result[position : position + _CHECKSUM_BYTES] = list(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return result


def _write_batch(sink: pa.NativeFile, arrays: Mapping[str, pa.Array]) -> None:
    """Write the file with a checksum of 0, and close the sink."""
    columns = {_CHECKSUM: pa.array([0], pa.uint32())}
    for name, array in arrays.items():
        columns[name] = pa.LargeListArray.from_arrays([0, len(array)], array)
    batch = pa.record_batch(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})
    with sink, pa.ipc.new_file(sink, batch.schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True)) as out:
        out.write_batch(batch)


def parse_arrays(path: Location, contents: pa.Buffer) -> dict[str, pa.Array]:
    """Return the arrays of a file, checked and not copied. They keep `contents` alive."""
    with as_model_file_error(path):
        batch = _only_row(path, contents)
        if _compute_checksum(contents, batch)[1] != batch[_CHECKSUM][0].as_py():
            raise ValueError("its checksum does not match")
        batch.validate(full=True)
        columns = zip(batch.schema.names, batch.columns, strict=True)
        return {name: column.values for name, column in columns if name != _CHECKSUM}


def read_contents(path: Location, memory_map: bool) -> pa.Buffer:
    if is_url(path):
        filesystem, located = resolve_location(path)
        file = filesystem.open_input_file(located)
    else:
        file = (pa.memory_map if memory_map else pa.OSFile)(os.fspath(path))
    with file:
        return file.read_buffer()


def _only_row(path: Location, contents: pa.Buffer) -> pa.RecordBatch:
    """Return the file's one record batch, after checking its magic bytes and format version."""
    foreign = ModelFileError(f"{redacted(path)} is not a gpuforest model file.")
    if not _ARROW_MAGIC.startswith(contents[: len(_ARROW_MAGIC)].to_pybytes()):
        raise foreign
    if contents[-len(_ARROW_MAGIC) :].to_pybytes() != _ARROW_MAGIC:
        raise ValueError("its end is missing, as if it was cut short")
    reader = pa.ipc.open_file(contents, options=pa.ipc.IpcReadOptions(use_threads=False))
    version = (reader.schema.metadata or {}).get(_VERSION_KEY)
    if version is None:
        raise foreign
    if int(version) > FORMAT_VERSION:
        raise ModelFileError(
            f"{redacted(path)} is in model format {int(version)}, and this gpuforest reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gpuforest."
        )
    batch = reader.get_batch(0)
    batch.validate()
    if reader.num_record_batches != 1 or batch.num_rows != 1:
        raise ValueError("it does not hold exactly one row")
    return batch


def _compute_checksum(contents: pa.Buffer, batch: pa.RecordBatch) -> tuple[int, int]:
    """Return the checksum's position in the file, and the CRC-32 of all the bytes before and after it."""
    position = batch[_CHECKSUM].buffers()[1].address - contents.address
    if not 0 <= position <= len(contents) - _CHECKSUM_BYTES:
        raise ValueError("it was compressed or rewritten")
    return position, zlib.crc32(contents[position + _CHECKSUM_BYTES :], zlib.crc32(contents[:position]))


def _compute_checksum_of(path: Location) -> tuple[int, int]:
    # The map ends on return; Windows cannot rename a file that is mapped.
    contents = read_contents(path, memory_map=True)
    return _compute_checksum(contents, _only_row(path, contents))
