"""A job's inputs and parameters are the same from Galaxy's objects as from its tables."""

import json
from dataclasses import replace

from galaxy import model
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from tpv_oom.plugin.history.reader import read_jobs
from tpv_oom.plugin.history.stored_job import live_inputs, submission_of
from tpv_oom.plugin.learning.observations import Input, Submission

PARAMETERS = {
    "reads": {"values": [{"id": 7, "src": "hda"}]},
    "reference": {"source": "cached", "__current_case__": 0, "index": "hg38"},
    "filters": [{"__index__": 0, "least": "20"}],
    "columns": [1, 2],
    "unset": None,
    "dbkey": "hg38",
    "chromInfo": "/data/hg38.len",
    "__workflow_invocation_uuid__": "f00",
    "reads|__identifier__": "sample 1",
}
FLAT = {"reference|source": "cached", "reference|index": "hg38", "filters_0|least": "20", "columns": "1,2"}


def test_a_live_job_and_its_rows_agree(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'universe.sqlite'}")
    model.Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(job := model.Job())
        reads = model.HistoryDatasetAssociation(extension="bam", dataset=model.Dataset(file_size=5))
        job.add_input_dataset("reads", reads)
        job.add_input_dataset("optional", None)
        for name, value in PARAMETERS.items():
            job.add_parameter(name, json.dumps(value))
        job.add_parameter("script", json.dumps("x" * 50_000))
        session.commit()
        live = submission_of(live_inputs(job), [(each.name, each.value) for each in job.parameters])
        [stored] = read_jobs(engine, [job.id])
    engine.dispose()
    cut_short = '"' + "x" * 19_999
    assert live == Submission({"reads": Input(5, "bam")}, {**FLAT, "dbkey": "hg38", "script": cut_short}, 1)
    assert replace(stored.submission, submitted_at=None) == live
