"""A folder of finished trees, on a disk or in an object store."""

import re
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pyarrow.fs import FileSelector, FileType

from gpuforest import model_file
from gpuforest._core.progress import logger
from gpuforest.backends.interface import GrownTrees
from gpuforest.batch.pacing import Pace
from gpuforest.engine.trainer import Parts, join_parts
from gpuforest.fit.comparison import changed_model
from gpuforest.io.atomic import TEMPORARY_PREFIX, atomic_write, join_path, read_bytes
from gpuforest.io.urls import Location, redacted, resolve_location
from gpuforest.model_file import Fragment, ModelFileError, SavedModel
from gpuforest.tree.forest import on_host

_SEED_FILE = "seed.txt"
_TREES_FILE = re.compile(r"trees-(\d+)-(\d+)\.arrow")


class Checkpoint:
    """A checkpoint folder. Each file holds consecutive trees and identifies their fit, and is atomic."""

    def __init__(self, folder: Location, trees: range) -> None:
        self.folder, self.trees, self.n_resumed = folder, trees, 0
        filesystem, path = resolve_location(folder)
        if filesystem.get_file_info(path).type == FileType.File:
            raise ValueError(f"The checkpoint {redacted(folder)} must be a folder, but is a file.")
        if filesystem.type_name == "local":
            Path(path).mkdir(parents=True, exist_ok=True)
            # Remove what a killed job left half written.
            for unfinished in Path(path).glob(f"{TEMPORARY_PREFIX}*/trees-*.arrow"):
                shutil.rmtree(unfinished.parent, ignore_errors=True)
        listing = filesystem.get_file_info(FileSelector(path, allow_not_found=True))
        names = [item.base_name for item in listing]
        self._has_seed = _SEED_FILE in names
        matches = filter(None, map(_TREES_FILE.fullmatch, names))
        runs = [(int(match[1]), int(match[2]) + 1, match[0]) for match in matches]
        # By first tree. Two copies of a job may have saved different runs, and then the longer one is kept.
        self._files = {first: (range(first, stop), name) for first, stop, name in sorted(runs)}

    def first_fragment(self) -> SavedModel | None:
        return self._read(min(self._files)) if self._files else None

    def kept_seed(self) -> int | None:
        """Return the seed that an earlier run stored, or None."""
        if not self._has_seed:
            return None
        path = join_path(self.folder, _SEED_FILE)
        text = read_bytes(path).strip()
        if not (text.isdigit() and len(text) <= 20 and int(text) < 2**64):
            raise ModelFileError(f"{redacted(path)} is damaged: it holds no seed. Delete it to draw another.")
        return int(text)

    def keep_seed(self, seed: int) -> None:
        """Store the seed. This also shows, before any work, that the folder can be written."""
        with atomic_write(join_path(self.folder, _SEED_FILE)) as temporary:
            temporary.write_text(f"{seed}\n")

    def check_unchanged(self, changes: list[str]) -> None:
        """Raise a ValueError that lists the differences from the checkpoint's fit, if there are any."""
        if changes:
            raise ValueError(
                f"The checkpoint {redacted(self.folder)} is of another fit: there is a change in "
                f"{' and '.join(changes)}. Undo it, or use an empty folder to start afresh."
            ) from None

    def parts(self, grow: Callable[[range], Parts], describe: Callable[..., SavedModel], pace: Pace) -> Parts:
        """Yield all the trees in order. Those that the folder lacks are grown, and saved as they come.

        `describe(forest, fast_stats)` returns what a file of this fit would hold for those trees.
        """
        first = self.trees.start
        while first < self.trees.stop:
            if first not in self._files:
                stop = min([start for start in self._files if start > first] + [self.trees.stop])
                yield from self._saving(grow(range(first, stop)), first, describe, pace)
                first = stop
                continue
            saved = self._read(first)
            part = saved.state.forest, saved.state.fast_stats
            self.check_unchanged(changed_model(saved, describe(*part)))
            self.n_resumed += part[0].n_trees
            first += part[0].n_trees
            yield part

    def count_saved(self) -> int:
        return len({tree for run, _ in self._files.values() for tree in run if tree in self.trees})

    def _read(self, first: int) -> SavedModel:
        run, name = self._files[first]
        path = join_path(self.folder, name)
        try:
            saved, fragment = model_file.read_fragment(path, memory_map=False)
            if fragment is None or (fragment.first_tree, saved.state.forest.n_trees) != (
                first,
                run.stop - first,
            ):
                raise ModelFileError(f"{redacted(path)} does not hold the trees that its name says.")
        except ModelFileError as error:
            raise ModelFileError(f"{error} If you delete that file, its trees are grown again.") from error
        return saved

    def _saving(self, parts: Parts, first: int, describe: Callable[..., SavedModel], pace: Pace) -> Parts:
        """Pass the parts on, and save them whenever `pace` says so, and at the end."""
        unsaved: list[GrownTrees] = []

        def save() -> None:
            nonlocal first, unsaved
            forest, stats = join_parts(unsaved)
            last = first + forest.n_trees - 1
            path = join_path(self.folder, f"trees-{first:06}-{last:06}.arrow")
            model_file.write(path, describe(forest, stats), Fragment(first))
            first, unsaved = last + 1, []
            pace.note_saved()
            logger.info("Saved %s", redacted(path))

        try:
            with closing(parts):
                for part, stats in parts:
                    unsaved.append((on_host(part), stats))
                    del part  # it may hold a GPU's memory
                    finished = unsaved[-1]
                    if pace.is_time_to_save():
                        save()
                    yield finished
        except BaseException:
            # Keep the finished trees whatever stopped the job, but do not let a failed save hide the cause.
            if unsaved:
                with suppress(OSError):
                    save()
            raise
        if unsaved:
            save()
