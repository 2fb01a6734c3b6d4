"""A set of job ids that takes one bit for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

_IDS_PER_BLOCK = 1024


class IdSet:
    def __init__(self) -> None:
        self._blocks: Counter[int] = Counter()

    def add(self, job_id: int) -> None:
        self._blocks[job_id // _IDS_PER_BLOCK] |= 1 << job_id % _IDS_PER_BLOCK

    def __contains__(self, job_id: int) -> bool:
        return bool(self._blocks[job_id // _IDS_PER_BLOCK] >> job_id % _IDS_PER_BLOCK & 1)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._blocks.values())

    def __iter__(self) -> Iterator[int]:
        """Yield the ids in rising order."""
        for block, bits in sorted(self._blocks.items()):
            yield from (block * _IDS_PER_BLOCK + bit for bit in range(bits.bit_length()) if bits >> bit & 1)
