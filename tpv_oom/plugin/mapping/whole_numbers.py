"""Keep whole numbers whole in a retry's `env` and `params`: `-Xmx7.5G` starts no Java.

Each template is also evaluated with the first attempt's sizes, which shows the form that worked.
"""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tpv.core.entities import Destination

from tpv_oom.plugin.core.retry_variable import Retry
from tpv_oom.plugin.core.sizes import denoised

FIRST_MEM = "tpv_oom_first_mem"
"""In TPV's context: the first attempt's `mem`, if it is known."""
NEW_FRACTION = "tpv_oom_new_fraction"
"""Set in TPV's context if this `mem` puts a fraction where the first attempt's gave a whole number."""
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def for_a_retry(destination: Destination) -> Destination:
    """Return a copy of the destination that writes its numbers as the first attempt's were written."""
    return _RetryDestination.model_construct(destination.model_fields_set, **dict(destination))


class _RetryDestination(Destination):
    def evaluate(self, context: dict[str, Any]) -> Any:
        # The rules run once, so the two evaluations differ in nothing but the numbers.
        written = self.evaluate_rules(context).model_copy(update={"rules": {}})
        evaluated = Destination.evaluate(written, context)
        for name in ("env", "params"):
            setattr(evaluated, name, _mended(self, getattr(written, name), getattr(evaluated, name), context))
        return evaluated


def _mended(destination: Destination, template: Any, value: Any, context: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _mended(destination, template[key], each, context) for key, each in value.items()}
    if isinstance(template, list):
        return [_mended(destination, *pair, context) for pair in zip(template, value, strict=True)]
    if not isinstance(template, str) or "." not in value or not ("mem" in template or "retry" in template):
        return value
    first = {**context, "mem": context.get(FIRST_MEM) or context.get("mem")}
    with suppress(Exception):  # A template need not work for a size that this destination never had.
        if _has_new_fraction(value, destination.evaluator.eval_code_block(template, first, as_f_string=True)):
            context[NEW_FRACTION] = True
        if isinstance(retry := context.get("retry"), Retry):
            first["retry"] = replace(retry, factor=1, time_factor=1)
        value = _written_like(value, destination.evaluator.eval_code_block(template, first, as_f_string=True))
    return value


def _has_new_fraction(text: str, first: str) -> bool:
    """Return whether a number that is whole in `first` has a decimal point in `text`. Both come from one template."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    pairs = zip(parts[1::2], first_parts[1::2], strict=False)
    return parts[::2] == first_parts[::2] and any("." in now and "." not in before for now, before in pairs)


def _written_like(text: str, first: str) -> str:
    """Return `text` with each changed number rounded up if it is whole in `first`, and rid of float noise if not."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    if parts[::2] != first_parts[::2]:
        return text
    for index in range(1, len(parts), 2):
        if "." in parts[index] and parts[index] != first_parts[index]:
            number = denoised(float(parts[index]))
            if "." not in first_parts[index]:
                parts[index] = str(math.ceil(number))
            elif number != float(parts[index]):
                parts[index] = str(float(number))
    return "".join(parts)
