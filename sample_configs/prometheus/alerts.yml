# Alerts on the gauges of `tpv-oom status --prometheus`. List this file under rule_files in prometheus.yml.
# docs/status.md shows how to collect the gauges.
groups:
  - name: tpv-oom
    rules:
      - alert: TpvOomHandlerStaysOut
        expr: tpv_oom_handlers{mode="staying_out"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: tpv-oom is not active in the job handler {{ $labels.handler }}.
          description: Its jobs are not retried with more memory. `tpv-oom status` shows the reason.

      - alert: TpvOomHandlerStopped
        expr: tpv_oom_handlers{mode="stopped"} == 1
        for: 10m   # longer than a restart
        labels:
          severity: critical
        annotations:
          summary: The job handler {{ $labels.handler }} is not running.
          description: Start it. If it is gone for good, delete its file in tpv_oom_status, beside the stop file.

      - alert: TpvOomBreakerOpen
        expr: tpv_oom_open_breakers > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: One user's jobs of {{ $labels.tool }} keep failing all their retries.
          description: "`tpv-oom status` shows the user, and `tpv-oom report --since 1d --jobs lost` lists the jobs."

      - alert: TpvOomRetryOverdue
        expr: tpv_oom_overdue_seconds > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A retry has been due for more than an hour, and has not started.
          description: "`tpv-oom status` shows the job and what holds it."

      - alert: TpvOomStopFileForgotten
        expr: tpv_oom_stop_switch == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The stop file has existed for two hours, so no job is retried.
          description: Delete the file to let retries go on. `tpv-oom status` shows its path.

      # What `status` cannot read has no sample, so the alerts above would stay silent.
      - alert: TpvOomStatusUnknown
        expr: tpv_oom_blind_spots > 0 or absent(tpv_oom_blind_spots)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The state of tpv-oom is unknown, in whole or in part.
          description: Run `tpv-oom status` as the collector does. It says what it cannot read.
