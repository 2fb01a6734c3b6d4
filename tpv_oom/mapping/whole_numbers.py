"""Evaluate a retry's `env` and `params` beside what the same templates give for the first attempt's sizes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tpv.core.entities import Destination

from tpv_oom.core.numbers import has_new_fraction, written_like
from tpv_oom.core.retry import Retry

FIRST_MEM = "tpv_oom_first_mem"
"""In TPV's context: the first attempt's `mem`, if it is known."""
NEW_FRACTION = "tpv_oom_new_fraction"
"""Set in TPV's context if this `mem` puts a fraction where the first attempt's gave a whole number."""


def for_a_retry(destination: Destination) -> Destination:
    """Return a copy of the destination that writes its numbers as the first attempt's were written."""
    twin = destination.model_copy()
    object.__setattr__(twin, "__class__", _RetryDestination)
    return twin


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
        if has_new_fraction(value, destination.evaluator.eval_code_block(template, first, as_f_string=True)):
            context[NEW_FRACTION] = True
        if isinstance(retry := context.get("retry"), Retry):
            first["retry"] = replace(retry, factor=1, time_factor=1)
        value = written_like(value, destination.evaluator.eval_code_block(template, first, as_f_string=True))
    return value
