# Prometheus rules for the metrics that perfcomp-metrics.timer writes.
groups:
  - name: perfcomp
    rules:
      - alert: PerfcompDown
        expr: perfcomp_up == 0
        for: 10m
        annotations:
          summary: "perfcompd does not answer on {{ $labels.instance }}"
      - alert: PerfcompSessionFailing
        expr: perfcomp_session_failing == 1
        for: 10m
        annotations:
          summary: "Session {{ $labels.session }} is not recording; perfctl status says why"
      - alert: PerfcompNotSyncing
        expr: >-
          time() - perfcomp_last_sync_timestamp_seconds > 600
          and perfcomp_session_running == 1
        for: 5m
        annotations:
          summary: "Session {{ $labels.session }} has put nothing on disk for 10 minutes"
      - alert: PerfcompLosingSamples
        expr: >-
          sum without (cause) (rate(perfcomp_lost_samples_total[15m]))
          > 0.01 * rate(perfcomp_samples_total[15m])
        for: 15m
        annotations:
          summary: "Session {{ $labels.session }} loses over 1% of its samples"
      - alert: PerfcompHistoryShort
        expr: perfcomp_history_falls_short == 1
        for: 6h
        annotations:
          summary: "Size limits keep session {{ $labels.session }} from reaching its keep-time"
      - alert: PerfcompShippingBehind
        expr: perfcomp_ship_lag_seconds > 1800
        for: 5m
        annotations:
          summary: "Shipping to {{ $labels.destination }} is behind; perfctl status says why"
      - alert: PerfcompShippingLosesData
        expr: >-
          increase(perfcomp_ship_expired_total[1h]) > 0
          or increase(perfcomp_ship_refused_total[1h]) > 0
        annotations:
          summary: "Some data will never reach {{ $labels.destination }}"
      - alert: PerfcompMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*perfcomp\\.prom"} > 600
        annotations:
          summary: "perfcomp-metrics.timer has stopped on {{ $labels.instance }}"
