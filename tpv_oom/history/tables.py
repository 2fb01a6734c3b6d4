"""The columns of Galaxy's schema that we read. They have no types, so that one odd value cannot fail a whole page."""

import json
from datetime import datetime, timezone

from sqlalchemy import BindParameter, bindparam, column, table

PAGE_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)

job = table(
    "job",
    column("id"),
    column("create_time"),
    column("update_time"),
    column("tool_id"),
    column("state"),
    column("user_id"),
    column("destination_id"),
    column("destination_params"),
    column("copied_from_job_id"),
    column("dynamic_tool_id"),
    column("imported"),
    column("handler"),
    column("job_runner_name"),
    column("job_runner_external_id"),
    column("exit_code"),
    column("info"),
    column("job_messages"),
    column("tool_stderr"),
    column("tool_stdout"),
    column("job_stderr"),
    column("job_stdout"),
)
state_history = table("job_state_history", column("job_id"), column("state"), column("create_time"))
metric = table("job_metric_numeric", column("job_id"), column("plugin"), column("metric_name"), column("metric_value"))
job_input = table("job_to_input_dataset", column("job_id"), column("dataset_id"), column("name"))
history_dataset = table("history_dataset_association", column("id"), column("dataset_id"), column("extension"))
parameter = table("job_parameter", column("job_id"), column("name"), column("value"))
dataset = table("dataset", column("id"), column("file_size"))
container = table("job_container_association", column("id"), column("job_id"), column("container_type"))


def unix_time(stored: object) -> float | None:
    """Return the value of a time column, which is in UTC without a zone, and which SQLite gives as text."""
    try:
        return datetime.fromisoformat(str(stored)).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def as_json(stored: bytes | memoryview | str | None) -> object:
    """Return the value of one of Galaxy's JSON columns. Raises ValueError if it holds anything else."""
    try:
        return json.loads(stored.tobytes() if isinstance(stored, memoryview) else stored or "null")
    except (TypeError, RecursionError) as error:
        raise ValueError from error
