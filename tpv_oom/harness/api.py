"""Calls to the harness's Galaxy, and waiting for their effects."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tpv_oom.harness.process import HarnessError

TIMEOUT_SECONDS = 300

_Result = TypeVar("_Result")
_without_proxy = build_opener(ProxyHandler({}))


def call(url: str, key: str, method: str, path: str, body: object = None) -> Any:
    """JSON is decoded; anything else comes back as text."""
    request = Request(
        f"{url}/api/{path}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"x-api-key": key, "content-type": "application/json"},
        method=method,
    )
    try:
        with _without_proxy.open(request, timeout=TIMEOUT_SECONDS) as response:
            text = response.read().decode(errors="replace")
            return json.loads(text) if text and response.headers.get_content_type() == "application/json" else text
    except HTTPError as error:
        raise HarnessError(f"{method} /api/{path}: {error.code} {error.read().decode(errors='replace')}") from None


def wait_for(check: Callable[[], _Result | None], what: str, timeout_seconds: float = TIMEOUT_SECONDS) -> _Result:
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise HarnessError(f"Waited {timeout_seconds:g} s for {what}.")
        time.sleep(0.25)
    return result
