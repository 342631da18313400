# promtool test rules alerts.test.yml
# Samples are a minute apart. Beside each series that must alert stands one that must not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="weir", instance="a"}', values: 0+0x20 }
      - { series: 'up{job="weir", instance="b"}', values: 1+0x10 0+0x9 }
      - { series: 'up{job="other", instance="c"}', values: 1+0x20 }
    alert_rule_test:
      - { alertname: WeirReplicaDown, eval_time: 4m }
      - alertname: WeirReplicaDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: weir, instance: a }
            exp_annotations: { summary: a does not answer. }
      - { alertname: WeirDown, eval_time: 10m }
      - alertname: WeirDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No replica of weir answers. }

  - interval: 1m
    input_series:
      - { series: 'weir_log_up{instance="a", stream="s"}', values: 0+0x10 }
      - { series: 'weir_log_up{instance="a", stream="blip"}', values: 1+0x8 0 0 }
      - { series: 'weir_reloads_total{instance="a", outcome="failed"}', values: 0+0x5 1+0x4 }
      - { series: 'weir_reloads_total{instance="a", outcome="ok"}', values: 0+1x10 }
      - { series: 'weir_partitions_unreadable{stream="s"}', values: 1+0x10 }
      - { series: 'weir_live_lag_records{stream="s"}', values: 20000+0x10 }
      - { series: 'weir_live_lag_records{stream="burst"}', values: 0+0x8 50000 20000 }
      - { series: 'weir_records_skipped_total{stream="s", reason="malformed"}', values: 0+0x5 1+0x4 }
      - { series: 'weir_records_skipped_total{stream="s", reason="tombstone"}', values: 0+9x10 }
      - { series: 'weir_schema_registry_failures_total{instance="a"}', values: 0+5x10 }
      - { series: 'weir_schema_registry_failures_total{instance="once"}', values: 0+0x5 1+0x4 }
    alert_rule_test:
      - alertname: WeirReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, outcome: failed }
            exp_annotations:
              summary: a refused a new config, and runs on the old one. Its log says why.
      - alertname: WeirRecordsUnreadable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations:
              summary: Kafka cannot serve some records of s. /api/streams names the offsets.
      - alertname: WeirStreamUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, stream: s }
            exp_annotations: { summary: a cannot read s. Its log says why. }
      - alertname: WeirLiveReaderBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, stream: s }
            exp_annotations: { summary: Live clients of s are 20000 records behind. }
      - alertname: WeirRecordsSkipped
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: info, stream: s, reason: malformed }
            exp_annotations: { summary: "Records of s reach no client: malformed." }
      - alertname: WeirSchemaRegistryFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: Events on a wait for the schema registry. }

  - interval: 1m
    input_series:
      - { series: 'weir_delivery_latency_seconds_bucket{instance="a", le="0.5"}', values: 0+950x20 }
      - { series: 'weir_delivery_latency_seconds_bucket{instance="a", le="2.5"}', values: 0+1000x20 }
      - { series: 'weir_delivery_latency_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x20 }
      - { series: 'weir_delivery_latency_seconds_bucket{instance="b", le="0.5"}', values: 0+995x20 }
      - { series: 'weir_delivery_latency_seconds_bucket{instance="b", le="2.5"}', values: 0+1000x20 }
      - { series: 'weir_delivery_latency_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x20 }
      - { series: 'weir_queued_bytes{instance="a"}', values: 95+0x20 }
      - { series: 'weir_queued_bytes{instance="b"}', values: 50+0x20 }
      - { series: 'weir_queued_bytes_limit{instance="a"}', values: 100+0x20 }
      - { series: 'weir_queued_bytes_limit{instance="b"}', values: 100+0x20 }
      - { series: 'weir_http_requests_total{instance="a", route="/api/query", status="500"}', values: 0+1x20 }
      - { series: 'weir_http_requests_total{instance="a", route="/api/query", status="200"}', values: 0+3x20 }
      - { series: 'weir_http_requests_total{instance="a", route="/healthz", status="200"}', values: 0+99x20 }
      - { series: 'weir_http_requests_total{instance="b", route="/readyz", status="503"}', values: 0+9x20 }
      - { series: 'weir_http_requests_total{instance="b", route="/api/query", status="422"}', values: 0+9x20 }
      - { series: 'weir_query_duration_seconds_count{instance="a", outcome="busy"}', values: 0+1x20 }
      - { series: 'weir_query_duration_seconds_count{instance="b", outcome="mistake"}', values: 0+1x20 }
    alert_rule_test:
      - alertname: WeirDeliverySlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Over 1% of writes on a take over 0.5 s. Check its CPU. }
      - alertname: WeirMemoryShareFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Replay on a waits for memory. Raise memory.budget. }
      - alertname: WeirServerErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a fails 25% of requests. }
      - alertname: WeirQueriesRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a turns queries away. Raise sql.running, or add replicas." }

  - interval: 1m
    input_series:
      - { series: 'weir_index_lag_records{stream="s", index="name"}', values: 200000+1000x40 }
      - { series: 'weir_index_lag_records{stream="s", index="new"}', values: 9000000-1000x40 }
      - { series: 'weir_archive_up{instance="a", stream="s"}', values: 0+0x40 }
      - { series: 'weir_archive_up{instance="b", stream="s"}', values: 1+0x35 0+0x4 }
      - { series: 'weir_archive_lag_records{instance="a", stream="s"}', values: 10+10x40 }
      - { series: 'weir_archive_records_total{instance="a", stream="s"}', values: 7+0x40 }
      - { series: 'weir_archive_lag_records{instance="a", stream="idle"}', values: 0+0x40 }
      - { series: 'weir_archive_records_total{instance="a", stream="idle"}', values: 7+0x40 }
      - { series: 'weir_archive_lag_records{instance="a", stream="shared"}', values: 10+0x40 }
      - { series: 'weir_archive_records_total{instance="a", stream="shared"}', values: 0+0x40 }
      - { series: 'weir_archive_records_total{instance="b", stream="shared"}', values: 0+10x40 }
      - { series: 'weir_archive_lost_records_total{stream="s"}', values: 0+0x20 5+0x19 }
      - { series: 'weir_archive_lost_records_total{stream="long-ago"}', values: 5+0x40 }
    alert_rule_test:
      - alertname: WeirIndexFallingBehind
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, index: name }
            exp_annotations: { summary: The index name of s is not catching up. }
      - alertname: WeirArchiveFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, stream: s }
            exp_annotations: { summary: a cannot archive s. Its log says why. }
      - alertname: WeirArchiveStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: No replica archives s. What expires meanwhile is lost. }
      - alertname: WeirArchiveLostRecords
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: Records of s expired before they were archived. }
