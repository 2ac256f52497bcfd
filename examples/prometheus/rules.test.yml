# A sample a minute. `0x60` is 0 for an hour, and `0+5x60` rises by 5 a minute.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy run that works off a backlog, with one restart and a short webhook outage
    interval: 1m
    input_series:
      - {series: 'up{run="a", job="nearline-run"}', values: 1x40 0 1x20}
      - {series: 'nearline_alerts_open{run="a", kind="lag"}', values: 0x60}
      - {series: 'nearline_alerts_total{run="a", kind="rollback_failed"}', values: 1x60}
      - {series: 'nearline_alerts_total{run="a", kind="rolled_back"}', values: 0x40 1x20}
      - {series: 'nearline_webhook_pending_alerts{run="a"}', values: 0x40 1x5 0x15}
      - {series: 'nearline_webhook_posts_total{run="a", outcome="failed"}', values: 0x40 9x20}
      - {series: 'nearline_webhook_posts_total{run="a", outcome="refused"}', values: 0x60}
      - {series: 'nearline_checkpoint_timestamp_seconds{run="a"}', values: 0+60x60}
      - {series: 'nearline_run_readable{run="a"}', values: 1x60}
      - {series: 'nearline_kafka_contact_timestamp_seconds{run="a", role="ingest"}', values: 0+60x60}
      - {series: 'nearline_supervisor_restarts_total{run="a", child="ingest"}', values: 0x40 1x20}
      - {series: 'nearline_ingest_lag_records{run="a", topic="t"}', values: 900000-1000x60}
      - {series: 'nearline_ingest_records_total{run="a", topic="t"}', values: 0+1000x60}
      - {series: 'nearline_ingest_rejected_records_total{run="a", topic="t"}', values: 0+10x60}
      - {series: 'nearline_set_aside_rows_total{run="a", model="main"}', values: 0x60}
      - {series: 'nearline_serve_requests_total{run="a", code="200"}', values: 0+1000x60}
      - {series: 'nearline_serve_requests_total{run="a", code="422"}', values: 0+100x60}
      - {series: 'nearline_serve_requests_total{run="a", code="503"}', values: 0+1x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="0.05"}', values: 0+999x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="0.1"}', values: 0+1000x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="+Inf"}', values: 0+1000x60}
      - {series: 'nearline_serve_users_stale{run="a"}', values: 0x60}
      - {series: 'nearline_serve_releases_refused_total{run="a"}', values: 0x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: each rule fires once for its trouble
    interval: 1m
    input_series:
      - {series: 'up{run="a", job="nearline-run"}', values: 1x40 0x20}
      - {series: 'nearline_alerts_open{run="a", kind="lag", job="trainer"}', values: 0x40 1x20}
      - {series: 'nearline_alerts_open{run="a", kind="lag", job="monitor"}', values: 0x40 1x20}
      - {series: 'nearline_alerts_total{run="a", kind="rollback_failed"}', values: 0x40 1x20}
      - {series: 'nearline_webhook_pending_alerts{run="a"}', values: 0x40 1x20}
      - {series: 'nearline_webhook_posts_total{run="a", outcome="refused"}', values: 0x40 1x20}
      - {series: 'nearline_checkpoint_timestamp_seconds{run="a"}', values: 0+60x40 2400x20}
      - {series: 'nearline_run_readable{run="a"}', values: 1x40 0x20}
      - {series: 'nearline_kafka_contact_timestamp_seconds{run="a", role="ingest"}', values: 0+60x40 2400x20}
      - {series: 'nearline_supervisor_restarts_total{run="a", child="ingest"}', values: 0x40 1 2x20}
      - {series: 'nearline_ingest_lag_records{run="a", topic="t"}', values: 0+5000x60}
      - {series: 'nearline_ingest_records_total{run="a", topic="t"}', values: 0+1000x60}
      - {series: 'nearline_ingest_rejected_records_total{run="a", topic="t"}', values: 0+100x60}
      - {series: 'nearline_set_aside_rows_total{run="a", model="main"}', values: 0x40 512x20}
      - {series: 'nearline_serve_requests_total{run="a", code="200"}', values: 0+1000x60}
      - {series: 'nearline_serve_requests_total{run="a", code="503"}', values: 0+20x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="0.05"}', values: 0+950x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="0.1"}', values: 0+1000x60}
      - {series: 'nearline_serve_rank_duration_seconds_bucket{run="a", le="+Inf"}', values: 0+1000x60}
      - {series: 'nearline_serve_users_stale{run="a"}', values: 0x40 1x20}
      - {series: 'nearline_serve_releases_refused_total{run="a"}', values: 0x40 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="NearlineAlertOpen"}', value: 1}
          - {labels: '{alertname="NearlineRollbackFailed"}', value: 1}
          - {labels: '{alertname="NearlineWebhookStuck"}', value: 1}
          - {labels: '{alertname="NearlineWebhookRefuses"}', value: 1}
          - {labels: '{alertname="NearlineTargetDown"}', value: 1}
          - {labels: '{alertname="NearlineNoCheckpoint"}', value: 1}
          - {labels: '{alertname="NearlineRunUnreadable"}', value: 1}
          - {labels: '{alertname="NearlineKafkaUnreachable"}', value: 1}
          - {labels: '{alertname="NearlineRoleRestarting"}', value: 1}
          - {labels: '{alertname="NearlineIngestFallingBehind"}', value: 1}
          - {labels: '{alertname="NearlineManyRejects"}', value: 1}
          - {labels: '{alertname="NearlineStepsNotFinite"}', value: 1}
          - {labels: '{alertname="NearlineServerErrors"}', value: 1}
          - {labels: '{alertname="NearlineServerSlow"}', value: 1}
          - {labels: '{alertname="NearlineServerStale"}', value: 1}
          - {labels: '{alertname="NearlineServerRefusesRelease"}', value: 1}
    alert_rule_test:
      - alertname: NearlineAlertOpen
        eval_time: 1h
        exp_alerts:
          - exp_labels: {run: a, kind: lag, severity: page}
            exp_annotations:
              summary: a has an open lag alert. The view incidents says what moved.
