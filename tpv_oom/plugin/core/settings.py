"""The handler's settings: the keys beside `load:` in the job config."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, ValidationError, field_validator

from tpv_oom.plugin.core.errors import InputError, did_you_mean
from tpv_oom.plugin.core.resubmit_rules import HIGHEST_BOUND

# Galaxy passes its own keys for a runner on to the runner.
_GALAXY_KEYS = ("id", "load", "workers", "type")
_FOR_ALL_OR_NONE = {**dict.fromkeys(("true", "yes", "on", "1"), ".*"), **dict.fromkeys(("false", "no", "off", "0"), "")}


def _listed(value: Any) -> Any:
    """Split text at its commas, but not at one within brackets, as in x{1,3}. Blank items are dropped."""
    items = re.findall(r"(?:\\.|\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+", value) if isinstance(value, str) else value
    return [item for item in items if str(item).strip()] if isinstance(items, (list, tuple)) else items


_Switch = Annotated[bool, Field(description="true or false")]
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Texts = Annotated[tuple[_Text, ...], BeforeValidator(_listed)]
# To pydantic, true is the number 1; as text it is no number.
_Number = Annotated[float, BeforeValidator(str), Field(allow_inf_nan=False)]
_Whole = Annotated[int, BeforeValidator(str)]


class Settings(BaseModel, frozen=True, extra="forbid"):
    """docs/operating.md explains each. A description says what to write, after a value that will not do."""

    observe_only: _Switch = False
    stop_file: _Text | None = Field(default=None, description="a path")
    diagnose: _Switch = True
    measure: _Switch = True
    signs_files: _Texts = Field(default=(), description="a list of paths")
    max_attempts: _Whole = Field(
        default=10, ge=1, le=HIGHEST_BOUND, description=f"a whole number from 1 to {HIGHEST_BOUND}"
    )
    max_jump: _Number = Field(default=16, ge=1, description="a number of 1 or more")
    max_wait_seconds: _Number = Field(default=math.inf, ge=1, description="a number of 1 or more")
    breaker_jobs: _Whole = Field(default=20, ge=0, description="a whole number of 0 or more")
    breaker_seconds: _Number = Field(default=3600, ge=1, description="a number of 1 or more")
    learn: _Texts = Field(default=(), description="true, or regular expressions for tool ids")
    learn_lower: _Switch = False
    learn_failure_rate: _Number = Field(
        default=0.05, gt=0, le=0.5, description="a share above 0 and up to 0.5, such as 0.05"
    )
    learn_refresh_seconds: _Number = Field(default=30, ge=0.1, description="a number of 0.1 or more")
    help_text: _Text | None = Field(default=None, description="a sentence")
    ignore_findings: _Texts = Field(default=(), description="a list of the codes that `check` prints")

    @field_validator("learn", mode="before")
    @classmethod
    def _switch_as_pattern(cls, value: Any) -> Any:
        return _FOR_ALL_OR_NONE.get(str(value).lower(), value)

    @field_validator("learn")
    @classmethod
    def _patterns_compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern}: {error}") from None
        return patterns


def parse_settings(raw: Mapping[str, object]) -> Settings:
    """Read the runner's keys, whose values may be text. Raises InputError, whose message starts with the key."""
    given = {
        str(key): value.strip() if isinstance(value, str) else value
        for key, value in raw.items()
        if key not in _GALAXY_KEYS and value is not None
    }
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
    key, known = str(fault["loc"][0]), Settings.model_fields
    if key in known:
        why = f" ({reason})" if (reason := fault.get("ctx", {}).get("error")) else ""
        raise InputError(f"{key}: {given[key]!r} will not do.", f"Write {known[key].description}{why}.")
    raise InputError(f"{key}: tpv-oom has no such setting.", did_you_mean(key, known))
