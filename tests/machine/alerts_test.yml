# For "promtool test rules": a healthy host raises nothing, and a sick one raises every alert.
rule_files: [../../conf/examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'perfcomp_up{instance="good"}', values: 1x400}
      - {series: 'perfcomp_session_running{instance="good"}', values: 1x400}
      - {series: 'perfcomp_session_failing{instance="good"}', values: 0x400}
      - {series: 'perfcomp_last_sync_timestamp_seconds{instance="good"}', values: 0+60x400}
      - {series: 'perfcomp_samples_total{instance="good"}', values: 0+6000x400}
      - {series: 'perfcomp_lost_samples_total{instance="good",cause="a"}', values: 0+1x400}
      - {series: 'perfcomp_history_falls_short{instance="good"}', values: 0x400}
      - {series: 'perfcomp_ship_lag_seconds{instance="good"}', values: 60x400}
      - {series: 'perfcomp_ship_expired_total{instance="good"}', values: 5x400}
      - {series: 'node_textfile_mtime_seconds{instance="good",file="perfcomp.prom"}', values: 0+60x400}
      - {series: 'perfcomp_up{instance="bad"}', values: 0x400}
      - {series: 'perfcomp_session_running{instance="bad"}', values: 1x400}
      - {series: 'perfcomp_session_failing{instance="bad"}', values: 1x400}
      - {series: 'perfcomp_last_sync_timestamp_seconds{instance="bad"}', values: 0x400}
      - {series: 'perfcomp_samples_total{instance="bad"}', values: 0+6000x400}
      - {series: 'perfcomp_lost_samples_total{instance="bad",cause="a"}', values: 0+600x400}
      - {series: 'perfcomp_history_falls_short{instance="bad"}', values: 1x400}
      - {series: 'perfcomp_ship_lag_seconds{instance="bad"}', values: 0+60x400}
      - {series: 'perfcomp_ship_expired_total{instance="bad"}', values: 0+1x400}
      - {series: 'node_textfile_mtime_seconds{instance="bad",file="/x/perfcomp.prom"}', values: 0x400}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples: [{labels: '{instance="bad"}', value: 8}]
