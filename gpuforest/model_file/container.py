"""Named arrays in one Arrow IPC file, with a format version and a checksum of every byte.

The file has one row. Each column is a list that holds one whole array, so their lengths may differ.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pyarrow as pa

from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location, is_url, locate, redacted

FORMAT_VERSION = 2

_VERSION_KEY = b"gpuforest.format"
_CHECKSUM = "crc32"
_CHECKSUM_BYTES = 4
_ARROW_MAGIC = b"ARROW1"


class ModelFileError(ValueError):
    """The file is damaged, is not a gpuforest model, or is in a newer format."""


@contextmanager
def as_model_file_error(path: Location) -> Iterator[None]:
    """Report an error in making sense of a file's contents as a ModelFileError."""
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
    columns = {_CHECKSUM: pa.array([0], pa.uint32())}
    for name, array in arrays.items():
        columns[name] = pa.LargeListArray.from_arrays([0, len(array)], array)
    batch = pa.record_batch(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with atomic_write(path) as temporary:
        with (
            pa.OSFile(str(temporary), "wb") as sink,
            pa.ipc.new_file(sink, batch.schema, options=options) as out,
        ):
            out.write_batch(batch)
        position, checksum = _compute_checksum_of(temporary)
        with temporary.open("rb+") as file:
            file.seek(position)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))


def read_arrays(path: Location, memory_map: bool) -> dict[str, pa.Array]:
    """The arrays, checked and not copied. They keep the file's bytes alive."""
    contents = _contents_of(path, memory_map)
    with as_model_file_error(path):
        batch = _only_row(path, contents)
        if _compute_checksum(contents, batch)[1] != batch[_CHECKSUM][0].as_py():
            raise ValueError("its checksum does not match")
        batch.validate(full=True)
        columns = zip(batch.schema.names, batch.columns, strict=True)
        return {name: column.values for name, column in columns if name != _CHECKSUM}


def _contents_of(path: Location, memory_map: bool) -> pa.Buffer:
    if is_url(path):
        filesystem, located = locate(path)
        file = filesystem.open_input_file(located)
    else:
        file = (pa.memory_map if memory_map else pa.OSFile)(os.fspath(path))
    with file:
        return file.read_buffer()


def _only_row(path: Location, contents: pa.Buffer) -> pa.RecordBatch:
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
    """Where the checksum belongs, and the CRC-32 of all the bytes before and after it."""
    position = batch[_CHECKSUM].buffers()[1].address - contents.address
    if not 0 <= position <= len(contents) - _CHECKSUM_BYTES:
        raise ValueError("it was compressed or rewritten")
    return position, zlib.crc32(contents[position + _CHECKSUM_BYTES :], zlib.crc32(contents[:position]))


def _compute_checksum_of(path: Location) -> tuple[int, int]:
    # The map ends on return; Windows cannot rename a file that is mapped.
    contents = _contents_of(path, memory_map=True)
    return _compute_checksum(contents, _only_row(path, contents))
