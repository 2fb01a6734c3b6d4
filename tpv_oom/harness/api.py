"""Calls to the harness's Galaxy, and waiting for their effects."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

import requests

from tpv_oom.harness.process import HarnessError

TIMEOUT_SECONDS = 300

_Result = TypeVar("_Result")


def call(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    """Return the answer of /api/`path`: decoded if it is JSON, or else as text. Raises HarnessError for a refusal."""
    with requests.Session() as session:
        session.trust_env = False  # No proxy and no .netrc.
        session.headers["x-api-key"] = key
        response = session.request(method, f"{url}/api/{path}", json=body, timeout=TIMEOUT_SECONDS)
    response.encoding = "utf-8"
    if not response.ok:
        raise HarnessError(f"{method} /api/{path}: {response.status_code} {response.text}")
    is_json = response.content and response.headers.get("content-type", "").startswith("application/json")
    return response.json() if is_json else response.text


def wait_for(check: Callable[[], _Result | None], what: str, timeout_seconds: float = TIMEOUT_SECONDS) -> _Result:
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise HarnessError(f"Waited {timeout_seconds:g} s for {what}.")
        time.sleep(0.25)
    return result
