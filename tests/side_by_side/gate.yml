tools:
  default:
    rules:
      - if: import os; retry.attempt > 1 and os.path.exists("gate")
        execute: |
          from galaxy.jobs.mapper import JobNotReadyException
          raise JobNotReadyException()
