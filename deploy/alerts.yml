# Alert rules for Prometheus. They expect the pool to be scraped under the job name "glidepool": see docs/monitoring.md.
groups:
  - name: glidepool
    rules:
      - alert: GlidepoolDown
        expr: up{job="glidepool"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The factory does not answer, so no pilot is sent. Run glidepool doctor.
      - alert: GlidepoolStuck
        expr: time() - glidepool_cycle_timestamp_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: The factory has not planned for ten minutes. See factory.log, and restart it.
      - alert: GlidepoolPartFailing
        expr: glidepool_problem == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A problem with {{ $labels.part }}. Run glidepool doctor."
      - alert: GlidepoolDiskFilling
        expr: glidepool_disk_free_bytes < 2^30 or predict_linear(glidepool_disk_free_bytes[6h], 86400) < 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The pool's disk has under 1 GB free, or will be full within a day.
      - alert: GlidepoolSiteClosed
        expr: max_over_time(glidepool_site_open[1h]) == 0 unless on (instance, site) max_over_time(glidepool_site_paused[1h]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} takes no pilot of {{ $labels.vo }}. Run glidepool site test {{ $labels.site }}."
      - alert: GlidepoolCredentialExpiring
        # One that renews itself keeps changing.
        expr: >-
          glidepool_credential_expiry_timestamp_seconds - time() < 0
          or (glidepool_credential_expiry_timestamp_seconds - time() < 3 * 86400
          and changes(glidepool_credential_expiry_timestamp_seconds[1d]) == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The credential of {{ $labels.vo }} at {{ $labels.site }} has ended, or ends within three days."
      - alert: GlidepoolNothingStarts
        expr: sum by (instance, vo) (glidepool_jobs_waiting) > 0 unless sum by (instance, vo) (glidepool_jobs_running) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.vo }} have waited for two hours, and none runs. Run glidepool status."
      - alert: GlidepoolVOStarved
        expr: glidepool_vo_starved_seconds > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vo }} has jobs waiting, and has long had none of its share. Run glidepool status."
      - alert: GlidepoolPilotsTurnOver
        expr: glidepool_site_fruitless_pilots >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pilots come and go at {{ $labels.site }}, and no job finishes there. Run glidepool status."
      - alert: GlidepoolCoresIdle
        expr: glidepool_site_busy_cores < glidepool_site_cores / 2 and glidepool_site_cores >= 32
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Half the cores at {{ $labels.site }} are idle. Smaller pilots waste less."
      - alert: GlidepoolPilotsFailing
        expr: sum by (instance, site) (increase(glidepool_pilots_ended_total{ending=~"check|broken|silent|lost|refused"}[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "More than ten pilots have failed at {{ $labels.site }} in an hour. Run glidepool status."
