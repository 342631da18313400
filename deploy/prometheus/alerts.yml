# These expect weir to be scraped as the job "weir". The thresholds of lag and latency are
# starting points: set them by your streams' rates.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: absent(up{job="weir"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of weir answers.

      - alert: WeirReplicaDown
        expr: up{job="weir"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: WeirStreamUnavailable
        expr: weir_log_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $labels.stream }}. Its log says why."

      - alert: WeirReloadFailed
        expr: increase(weir_reloads_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a new config, and runs on the old one. Its log says why."

      - alert: WeirRecordsUnreadable
        expr: weir_partitions_unreadable > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Kafka cannot serve some records of {{ $labels.stream }}. /api/streams names the offsets."

      - alert: WeirLiveReaderBehind
        expr: weir_live_lag_records > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Live clients of {{ $labels.stream }} are {{ $value }} records behind."

      - alert: WeirDeliverySlow
        expr: >-
          histogram_quantile(0.99,
            sum by (instance, le) (rate(weir_delivery_latency_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of writes on {{ $labels.instance }} take over 0.5 s. Check its CPU."

      - alert: WeirMemoryShareFull
        expr: weir_queued_bytes / weir_queued_bytes_limit > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Replay on {{ $labels.instance }} waits for memory. Raise memory.budget."

      # Probes and scrapes would dilute the share, and WeirStreamUnavailable covers readiness.
      - alert: WeirServerErrors
        expr: >-
          sum by (instance) (rate(weir_http_requests_total{status=~"5..", route!~"/readyz|/v2/status"}[5m]))
          / sum by (instance) (rate(weir_http_requests_total{route!~"/readyz|/v2/status|/healthz|/metrics"}[5m]))
          > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of requests."

      - alert: WeirQueriesRefused
        expr: sum by (instance) (rate(weir_query_duration_seconds_count{outcome="busy"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns queries away. Raise sql.running, or add replicas."

      - alert: WeirRecordsSkipped
        expr: sum by (stream, reason) (increase(weir_records_skipped_total{reason!~"tombstone|hidden"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "Records of {{ $labels.stream }} reach no client: {{ $labels.reason }}."

      - alert: WeirSchemaRegistryFailing
        expr: sum by (instance) (rate(weir_schema_registry_failures_total[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Events on {{ $labels.instance }} wait for the schema registry."

      # A new index is far behind too, but gains.
      - alert: WeirIndexFallingBehind
        expr: weir_index_lag_records > 100000 and deriv(weir_index_lag_records[15m]) >= 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The index {{ $labels.index }} of {{ $labels.stream }} is not catching up."

      - alert: WeirArchiveFailing
        expr: weir_archive_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot archive {{ $labels.stream }}. Its log says why."

      # Any one replica may do the work. `for` must exceed archive.interval.
      - alert: WeirArchiveStalled
        expr: >-
          min by (stream) (weir_archive_lag_records) > 0
          unless sum by (stream) (increase(weir_archive_records_total[30m])) > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "No replica archives {{ $labels.stream }}. What expires meanwhile is lost."

      - alert: WeirArchiveLostRecords
        expr: sum by (stream) (increase(weir_archive_lost_records_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Records of {{ $labels.stream }} expired before they were archived."
