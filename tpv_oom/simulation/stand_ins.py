"""TPV's mock job, tool and user, with the parts that retries and the shared database also read."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from tpv.commands.test import mock_galaxy

from tpv_oom.core.sizes import BYTES_PER_GB
from tpv_oom.simulation.scenario import Scenario


class Tool(mock_galaxy.Tool):  # type: ignore[misc]
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.tool_id, tool_type=scenario.tool_type)
        self.all_ids = [self.id.lower()]
        if self.id.count("/") > 1:  # From a tool shed: host/repos/owner/repository/id/version.
            unversioned, self.version = self.id.rsplit("/", 1)
            self.old_id = unversioned.rpartition("/")[2]
            self.all_ids += [unversioned.lower(), self.old_id.lower()]

    def params_from_strings(self, params: dict[str, Any], *arguments: Any, **options: Any) -> dict[str, Any]:
        return params


class Job(mock_galaxy.Job):  # type: ignore[misc]
    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.tool_id = scenario.tool_id
        self.user = _user(scenario)
        self.destination_id: str | None = None
        self.destination_params: dict[str, Any] | None = None
        self.history = mock_galaxy.History(tags=list(scenario.history_tags))
        self.param_values = dict(scenario.tool_params)
        self.parameters = [SimpleNamespace(name=name, value=value) for name, value in self.param_values.items()]
        if scenario.input_gb is not None:
            dataset = mock_galaxy.Dataset("input.txt", file_size=round(scenario.input_gb * BYTES_PER_GB))
            self.add_input_dataset(mock_galaxy.DatasetAssociation("input", dataset))

    def get_param_values(self, app: Any, ignore_errors: bool = False) -> dict[str, Any]:
        return self.param_values


def _user(scenario: Scenario) -> Any:
    if scenario.user_email is None and not scenario.roles:
        return None
    email = scenario.user_email or "user@example.org"
    return mock_galaxy.User(email.partition("@")[0], email, roles=list(scenario.roles))
