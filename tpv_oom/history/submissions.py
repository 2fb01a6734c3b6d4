"""A job's inputs and parameters, from the database and from a live job. The two must agree, so they share code."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from tpv_oom.learning.jobs import Input, Submission

if TYPE_CHECKING:
    from galaxy.model import Job

LONGEST_VALUE = 20_000
_MOST_PARAMETERS = 500
_DEEPEST = 12
# Only a name from the tool's definition. Galaxy's own start with __, and other keys may be what a user typed.
_TOOLS_OWN_NAME = re.compile(r"(?!__|chromInfo\Z)[A-Za-z_][\w-]{0,99}", re.ASCII)
_INPUT_NAME = re.compile(r"(?:(?!\|__)[\w|-])*", re.ASCII)


class InputDataset(NamedTuple):
    name: str | None
    dataset_id: int
    bytes: Decimal | int | None
    extension: str | None


def live_inputs(job: Job) -> list[InputDataset]:
    """Return the inputs of Galaxy's job object. This reads the stored sizes, and never asks the object store."""
    return [
        InputDataset(each.name, stored.id, stored.file_size, each.dataset.extension)
        for each in job.input_datasets
        if each.dataset is not None and (stored := each.dataset.dataset) is not None
    ]


def total_bytes(inputs: Iterable[InputDataset]) -> int | None:
    """Return the size of the distinct datasets, as for TPV's `input_size`. It is unknown if any of their sizes is."""
    sizes = {each.dataset_id: each.bytes for each in inputs}.values()
    return None if None in sizes else sum(int(size or 0) for size in sizes)


def submission_of(
    inputs: Sequence[InputDataset], parameters: Iterable[Sequence[Any]], submitted_at: float | None = None
) -> Submission:
    """Return what the learner sees of a job. `parameters` are pairs of a name and Galaxy's JSON text."""
    named: dict[str, Input] = {}
    for raw_name, _, size, extension in sorted(inputs, key=lambda each: (each.name or "", each.extension or "")):
        # What follows |__part__ is the name of a collection's element, which a user chose.
        name = _INPUT_NAME.findall(raw_name or "")[0] or "input"
        earlier = named.get(name, Input(0, None)).bytes
        named[name] = Input(None if size is None or earlier is None else earlier + int(size), extension)
    values = {name: _decoded(text) for name, text in parameters if name and _TOOLS_OWN_NAME.fullmatch(name)}
    return Submission(named, dict(islice(_flattened("", values, 0), _MOST_PARAMETERS)), len(inputs), submitted_at)


def _decoded(text: str | None) -> object:
    text = text and text[:LONGEST_VALUE]
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text


def _flattened(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """Yield the values within sections, conditionals and repeats, named as in Galaxy's API, but no dataset's id."""
    if depth > _DEEPEST or value is None:
        return
    if isinstance(value, dict):
        if not (depth and {"src", "id"} <= value.keys()):
            for key in sorted(filter(_TOOLS_OWN_NAME.fullmatch, value)):
                yield from _flattened(f"{name}|{key}" if name else key, value[key], depth + 1)
    elif isinstance(value, list) and any(isinstance(each, (dict, list)) for each in value):
        for index, each in enumerate(value):
            yield from _flattened(f"{name}_{index}", each, depth + 1)
    else:
        yield name, ",".join(map(str, value)) if isinstance(value, list) else value
