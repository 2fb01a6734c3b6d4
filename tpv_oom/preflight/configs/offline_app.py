"""What Galaxy's job config parser and a site's rules get for `app` when there is no server."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from functools import cache
from typing import Any, cast

from galaxy.config import GALAXY_CONFIG_SCHEMA_PATH, CommonConfigurationMixin
from galaxy.config.schema import AppSchema
from galaxy.datatypes.registry import Registry
from galaxy.jobs import JobConfiguration
from galaxy.model import mapping, set_datatypes_registry
from galaxy.security.idencoding import IdEncodingHelper
from galaxy.util import asbool
from galaxy.web_stack import ApplicationStack
from sqlalchemy import create_engine


class OfflineApp:
    """Galaxy's own settings, job config and model, with an empty database, toolbox and data tables."""

    name = "tpv-oom"
    is_webapp = False

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        self.config = _Config(settings or {})
        self.model = _EmptyDatabase()
        self.security = IdEncodingHelper(id_secret="offline")
        self.job_metrics = _Inert()  # Its plugins open files that only the server has.
        self.tool_data_tables = _DataTables()
        self.toolbox: Any = _Inert()
        self.object_store = _Inert()
        self.application_stack = ApplicationStack(app=self)
        self.load_job_config({"runners": {}, "execution": {"environments": {"local": {"runner": "local"}}}})

    @property
    def datatypes_registry(self) -> Registry:
        return _datatypes()

    def load_job_config(self, job_config: Any) -> None:
        self.config.config_dict["job_config"] = job_config
        self.job_config = JobConfiguration(cast(Any, self))


class _Config(CommonConfigurationMixin):
    """Each setting as galaxy.yml gives it, or else Galaxy's default. Galaxy's own class would open the site's files."""

    server_name = "main"
    job_resource_params_file = ""
    use_tasked_jobs = False
    resolve_path = str

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.config_dict = dict(settings)
        self.admin_users = settings.get("admin_users")
        self.default_job_resubmission_condition = settings.get("default_job_resubmission_condition")
        self.track_jobs_in_database = asbool(settings.get("track_jobs_in_database", True))

    def __getattr__(self, name: str) -> Any:
        for values in (vars(self).get("config_dict", {}), _defaults()):
            if name in values:
                return values[name]
        raise AttributeError(name)

    def is_set(self, name: str) -> bool:
        return name in self.config_dict


class _EmptyDatabase:
    def __init__(self) -> None:
        self.engine = create_engine("sqlite://")

    def __getattr__(self, name: str) -> Any:
        return getattr(_model(), name)


class _Inert:
    """Every method does nothing and finds nothing."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments, **options: None


class _DataTables:
    def get(self, name: str, default: object = None) -> _Inert:
        return _Inert()

    __getitem__ = get


@cache
def _defaults() -> dict[str, Any]:
    return dict(AppSchema(GALAXY_CONFIG_SCHEMA_PATH, "galaxy").defaults)


@cache
def _datatypes() -> Registry:
    registry = Registry()
    registry.load_datatypes()
    set_datatypes_registry(registry)  # A dataset asks it for its datatype's metadata.
    return registry


@cache
def _model() -> mapping.GalaxyModelMapping:
    """Return Galaxy's model on an empty database. Its tables are slow to make, and `check` needs none."""
    return mapping.init(tempfile.gettempdir(), "sqlite:///:memory:", create_tables=True)
