"""Completes the trees that a backend has grown."""

from dataclasses import replace

from gpuforest._core.types import Targets
from gpuforest.backends.cpu.summaries import detach_summaries
from gpuforest.backends.cpu.validation import find_value_error
from gpuforest.tree.forest import Forest, exponents_of, on_host


class TreeCompleter:
    """Gives grown trees what backends leave out: the targets' scale, the `LeafSpec`, and split summaries."""

    def __init__(self, targets: Targets) -> None:
        self._leaves, self._has_summaries = targets.leaves, targets.inputs is not None
        self._exponents = targets.exponents or ((0, 0) if targets.n_classes else exponents_of(targets.values))

    def __call__(self, part: Forest) -> Forest:
        """Return the completed trees. Raise a ValueError if the criterion gave them an unusable value."""
        top, bottom = self._exponents
        part = replace(part, top_exponent=top, bottom_exponent=bottom, leaves=self._leaves)
        if not self._has_summaries:
            return part
        part = detach_summaries(on_host(replace(part, records=part.records[: part.record_starts[-1]])))
        if error := find_value_error(part):
            raise ValueError(f"The criterion gave {error}. Check it, and the scale of the targets.")
        return part
