# A retry of the tool `gated` is not ready while Galaxy's folder has a file named gate.
tools:
  gated:
    rules:
      - if: import os; bool(job.destination_params) and os.path.exists("gate")
        execute: |
          from galaxy.jobs.mapper import JobNotReadyException
          raise JobNotReadyException()
