"""A job on the harness's Galaxy. Its attempts are what the tool itself saw, not what tpv-oom recorded."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpv_oom.harness.process import TIMEOUT_SECONDS, wait_for
from tpv_oom.plugin.core.sizes import int_if_whole

_FINAL_STATES = ("ok", "error", "deleted", "paused")


@dataclass(frozen=True)
class Attempt:
    mem_gb: float | None
    destination: str
    runner: str
    handler: str
    params: dict[str, Any]
    tags: list[str]
    env: dict[str, str] = field(repr=False)
    dispatched_at: float
    started_at: float
    ended_at: float | None
    """None while it runs, and if it was killed."""
    exit_code: int | None


class Job:
    def __init__(self, api: Callable[..., Any], journal: Path, encoded_id: str) -> None:
        self._api = api
        self.encoded_id = encoded_id
        self.id: int = api("GET", f"configuration/decode/{encoded_id}")["decoded_id"]
        self._journal = journal / str(self.id)

    def __repr__(self) -> str:
        return f"<job {self.id}: {self.sizes_gb}>"

    def wait(self, timeout_seconds: float = TIMEOUT_SECONDS) -> Job:
        wait_for(lambda: self.state in _FINAL_STATES, f"job {self.id} to end", timeout_seconds)
        return self

    def cancel(self) -> None:
        self._api("DELETE", f"jobs/{self.encoded_id}")

    @property
    def state(self) -> str:
        return str(self._api("GET", f"jobs/{self.encoded_id}")["state"])

    @property
    def details(self) -> dict[str, Any]:
        """The job as Galaxy's API shows it to an admin."""
        return dict(self._api("GET", f"jobs/{self.encoded_id}?full=true"))

    @property
    def dataset(self) -> dict[str, Any]:
        """Its first output, as Galaxy's API shows it."""
        return dict(self._api("GET", f"datasets/{self._dataset_id}"))

    @property
    def info(self) -> str:
        """What the user reads on the dataset."""
        return self.dataset["misc_info"] or ""

    @property
    def output(self) -> str:
        return str(self._api("GET", f"datasets/{self._dataset_id}/display?raw=true"))

    @property
    def sizes_gb(self) -> list[float | None]:
        return [attempt.mem_gb for attempt in self.attempts]

    @property
    def attempts(self) -> list[Attempt]:
        runs, dispatches = self._read(".runs"), self._read(".dispatches")
        ends = {run.pop("number"): run for run in runs if "ended_at" in run}
        attempts = []
        for number, run in enumerate((run for run in runs if "started_at" in run), start=1):
            dispatch = [each for each in dispatches if each["dispatched_at"] <= run["started_at"]][-1]
            run["mem_gb"] = run["mem_gb"] and int_if_whole(run["mem_gb"])
            attempts.append(Attempt(**dispatch, **run, **ends.get(number, {"ended_at": None, "exit_code": None})))
        return attempts

    @property
    def _dataset_id(self) -> str:
        return str(next(iter(self._api("GET", f"jobs/{self.encoded_id}")["outputs"].values()))["id"])

    def _read(self, suffix: str) -> list[dict[str, Any]]:
        path = self._journal.with_suffix(suffix)
        # The last line may still be being written.
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
