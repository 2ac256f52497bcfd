# Check a change with: promtool test rules rules.test.yml
groups:
  # What the run itself has found. Its trainer and its monitor give the same figures, hence `max`.
  - name: nearline-alerts
    rules:
      - alert: NearlineAlertOpen
        expr: max by (run, kind) (nearline_alerts_open) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.run }} has an open {{ $labels.kind }} alert. The view incidents says what moved."
      - alert: NearlineRollbackFailed
        expr: max by (run) (increase(nearline_alerts_total{kind="rollback_failed"}[30m])) > 0
        labels: {severity: page}
        annotations:
          summary: "The trainer of {{ $labels.run }} could not follow a rollback."
      - alert: NearlineWebhookStuck
        expr: max by (run) (nearline_webhook_pending_alerts) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Alerts of {{ $labels.run }} have not reached the webhook for 10 minutes."
      - alert: NearlineWebhookRefuses
        expr: max by (run) (increase(nearline_webhook_posts_total{outcome="refused"}[30m])) > 0
        labels: {severity: page}
        annotations:
          summary: "The webhook refused an alert of {{ $labels.run }}, which is not sent again."

  # What a run cannot say of itself, since its alerts need a trainer that saves.
  - name: nearline-pipeline
    rules:
      - alert: NearlineTargetDown
        expr: up{job=~"nearline-.+"} == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.run }} does not answer."
      # A live trainer saves even when nothing arrives. Do not point this at a finished replay.
      - alert: NearlineNoCheckpoint
        expr: time() - max by (run) (nearline_checkpoint_timestamp_seconds) > 600
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.run }} has saved no checkpoint for over 10 minutes."
      - alert: NearlineRunUnreadable
        expr: min by (run) (nearline_run_readable) == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "The folder of {{ $labels.run }} cannot be read. The log says why."
      - alert: NearlineKafkaUnreachable
        expr: time() - min by (run, role) (nearline_kafka_contact_timestamp_seconds) > 60
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The role {{ $labels.role }} of {{ $labels.run }} has not heard from Kafka."
      - alert: NearlineRoleRestarting
        expr: sum by (run, child) (increase(nearline_supervisor_restarts_total[30m])) >= 2
        labels: {severity: ticket}
        annotations:
          summary: "The role {{ $labels.child }} of {{ $labels.run }} keeps being started again."
      - alert: NearlineIngestFallingBehind
        expr: >-
          sum by (run) (nearline_ingest_lag_records) > 100000
          and sum by (run) (deriv(nearline_ingest_lag_records[10m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The backlog of {{ $labels.run }} on Kafka is large, and grows."
      - alert: NearlineManyRejects
        expr: >-
          sum by (run, topic) (rate(nearline_ingest_rejected_records_total[10m]))
          / sum by (run, topic) (rate(nearline_ingest_records_total[10m])) > 0.05
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.run }} rejects over 5% of the topic {{ $labels.topic }}."
      - alert: NearlineStepsNotFinite
        expr: max by (run, model) (increase(nearline_set_aside_rows_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The model {{ $labels.model }} of {{ $labels.run }} had a step that was not finite."

  - name: nearline-serving
    rules:
      - alert: NearlineServerErrors
        expr: >-
          sum by (run) (rate(nearline_serve_requests_total{code=~"5.."}[5m]))
          / sum by (run) (rate(nearline_serve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 1% of the requests to {{ $labels.run }} fail."
      - alert: NearlineServerSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (run, le) (rate(nearline_serve_rank_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Over 1% of the rankings of {{ $labels.run }} take more than 50 ms."
      - alert: NearlineServerStale
        expr: max by (run) (nearline_serve_users_stale) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A server of {{ $labels.run }} cannot follow its users. Its log says why."
      - alert: NearlineServerRefusesRelease
        expr: max by (run) (increase(nearline_serve_releases_refused_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A server of {{ $labels.run }} found a release damaged."
