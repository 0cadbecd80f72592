"""The baseline."""

from collections.abc import Iterator
from typing import Any

from uda_seg.data.batch import Batch
from uda_seg.methods.base import Method
from uda_seg.methods.passes import Losses


class SourceOnly(Method):
    """Cross-entropy on the source."""

    reads = frozenset()

    def passes(self, batch: Batch) -> Iterator[Losses]:
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source"}
