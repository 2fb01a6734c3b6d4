"""Jobs' parameters in Galaxy's own table, for a history from support.history."""

import json

from galaxy import model
from sqlalchemy.schema import CreateIndex, CreateTable

TABLE = model.Base.metadata.tables["job_parameter"]


def add_parameters(history, job_id, **parameters):
    add_parameters_of_jobs(history, {job_id: parameters})


def add_parameters_of_jobs(history, by_job):
    rows = [
        {"job_id": job_id, "name": name, "value": json.dumps(value)}
        for job_id, parameters in by_job.items()
        for name, value in parameters.items()
    ]
    with history.engine.begin() as connection:
        connection.execute(CreateTable(TABLE, include_foreign_key_constraints=[], if_not_exists=True))
        for index in TABLE.indexes:
            connection.execute(CreateIndex(index, if_not_exists=True))
        connection.execute(TABLE.insert(), rows)
