"""The columns of Galaxy's schema that we read. They have no types, so that one odd value cannot fail a whole page."""

from sqlalchemy import BindParameter, bindparam, column, table

PAGE_IDS: BindParameter[list[int]] = bindparam("ids", expanding=True)

job = table(
    "job",
    column("id"),
    column("update_time"),
    column("tool_id"),
    column("state"),
    column("user_id"),
    column("destination_id"),
    column("destination_params"),
    column("copied_from_job_id"),
    column("dynamic_tool_id"),
    column("imported"),
)
metric = table("job_metric_numeric", column("job_id"), column("metric_name"), column("metric_value"))
job_input = table("job_to_input_dataset", column("job_id"), column("dataset_id"))
history_dataset = table("history_dataset_association", column("id"), column("dataset_id"))
dataset = table("dataset", column("id"), column("file_size"))
