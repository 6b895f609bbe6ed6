# promtool test rules deploy/prometheus/alerts_test.yaml
#
# Each case is named after its alert, and has series that must stay quiet beside those that fire.
# Samples are a minute apart: `0+60x30` counts one a second for half an hour, and `1x30` stays at 1.
rule_files:
  - alerts.yaml

tests:
  - name: SpanwatchUnavailable
    interval: 1m
    input_series:
      - {series: 'up{job="spanwatch", namespace="dead", instance="down"}', values: 0x30}
      - {series: 'up{job="spanwatch", namespace="out", instance="down"}', values: 0x30}
      - {series: 'up{job="spanwatch", namespace="out", instance="loading"}', values: 1x30}
      - {series: 'spanwatch_ready{job="spanwatch", namespace="out", instance="loading"}', values: 0x30}
      - {series: 'up{job="spanwatch", namespace="degraded", instance="down"}', values: 0x30}
      - {series: 'up{job="spanwatch", namespace="degraded", instance="fine"}', values: 1x30}
      - {series: 'spanwatch_ready{job="spanwatch", namespace="degraded", instance="fine"}', values: 1x30}
      - {series: 'up{job="database", instance="down"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanwatchUnavailable, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchUnavailable", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{severity="critical", job="spanwatch", namespace="dead"}', value: 1}
          - {labels: '{severity="critical", job="spanwatch", namespace="out"}', value: 1}

  - name: SpanwatchNotScraped
    interval: 1m
    input_series:
      - {series: 'up{job="prod-spanwatch", instance="a"}', values: 0x20 stale}
      - {series: 'up{job="database", instance="b"}', values: 1x60}
    alert_rule_test:
      - {alertname: SpanwatchNotScraped, eval_time: 20m, exp_alerts: []}
      - {alertname: SpanwatchNotScraped, eval_time: 30m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchNotScraped", alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - {labels: '{severity="critical"}', value: 1}

  - name: SpanwatchReplicaDown
    interval: 1m
    input_series:
      - {series: 'up{job="spanwatch", instance="down"}', values: 0x30}
      - {series: 'up{job="spanwatch", instance="restarted"}', values: 1x5 0x2 1x20}
      - {series: 'up{job="database", instance="down"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanwatchReplicaDown, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchReplicaDown", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{severity="warning", job="spanwatch", instance="down"}', value: 1}

  - name: SpanwatchReplicaNotReady
    interval: 1m
    input_series:
      - {series: 'spanwatch_ready{instance="stuck"}', values: 0x30}
      - {series: 'spanwatch_ready{instance="slow-download"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: SpanwatchReplicaNotReady, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchReplicaNotReady", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{severity="warning", instance="stuck"}', value: 1}

  - name: SpanwatchCallsFailing
    interval: 1m
    input_series:
      - {series: 'spanwatch_streams_total{job="failing", outcome="completed"}', values: 0+980x30}
      - {series: 'spanwatch_streams_total{job="failing", outcome="failed"}', values: 0+20x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="completed"}', values: 0+995x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="failed"}', values: 0+5x30}
      - {series: 'spanwatch_streams_total{job="one-fault", outcome="completed"}', values: 0+1x30}
      - {series: 'spanwatch_streams_total{job="one-fault", outcome="failed"}', values: 0x7 1x22}
      - {series: 'spanwatch_streams_total{job="idle", outcome="completed"}', values: 0x30}
      - {series: 'spanwatch_streams_total{job="idle", outcome="failed"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanwatchCallsFailing, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchCallsFailing", alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{severity="critical", job="failing"}', value: 1}

  - name: SpanwatchCallsRefused
    interval: 1m
    input_series:
      # No one reason is over the limit, but the three together are.
      - {series: 'spanwatch_streams_total{job="full", outcome="completed"}', values: 0+988x30}
      - {series: 'spanwatch_streams_total{job="full", outcome="refused"}', values: 0+12x30}
      - {series: 'spanwatch_stream_errors_total{job="full", outcome="refused", reason="streams"}', values: 0+4x30}
      - {series: 'spanwatch_stream_errors_total{job="full", outcome="refused", reason="cache"}', values: 0+4x30}
      - {series: 'spanwatch_stream_errors_total{job="full", outcome="refused", reason="backlog"}', values: 0+4x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="completed"}', values: 0+995x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="refused"}', values: 0+5x30}
      - {series: 'spanwatch_stream_errors_total{job="rare", outcome="refused", reason="cache"}', values: 0+5x30}
      - {series: 'spanwatch_streams_total{job="rollout", outcome="refused"}', values: 0+200x30}
      - {series: 'spanwatch_stream_errors_total{job="rollout", outcome="refused", reason="loading"}', values: 0+100x30}
      - {series: 'spanwatch_stream_errors_total{job="rollout", outcome="refused", reason="draining"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: SpanwatchCallsRefused, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchCallsRefused", alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{severity="critical", job="full"}', value: 1}

  - name: SpanwatchCallsInvalid
    interval: 1m
    input_series:
      - {series: 'spanwatch_streams_total{job="often", outcome="completed"}', values: 0+94x30}
      - {series: 'spanwatch_streams_total{job="often", outcome="invalid"}', values: 0+6x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="completed"}', values: 0+96x30}
      - {series: 'spanwatch_streams_total{job="rare", outcome="invalid"}', values: 0+4x30}
    alert_rule_test:
      - {alertname: SpanwatchCallsInvalid, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchCallsInvalid", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{severity="warning", job="often"}', value: 1}

  - name: SpanwatchCallsTimingOut
    interval: 1m
    input_series:
      - {series: 'spanwatch_streams_total{job="slow", outcome="completed"}', values: 0+94x30}
      - {series: 'spanwatch_streams_total{job="slow", outcome="cancelled"}', values: 0+6x30}
      - {series: 'spanwatch_stream_errors_total{job="slow", outcome="cancelled", reason="deadline"}', values: 0+2x30}
      - {series: 'spanwatch_stream_errors_total{job="slow", outcome="cancelled", reason="idle"}', values: 0+2x30}
      - {series: 'spanwatch_stream_errors_total{job="slow", outcome="cancelled", reason="age"}', values: 0+2x30}
      - {series: 'spanwatch_streams_total{job="impatient", outcome="completed"}', values: 0+50x30}
      - {series: 'spanwatch_streams_total{job="impatient", outcome="cancelled"}', values: 0+50x30}
      - {series: 'spanwatch_stream_errors_total{job="impatient", outcome="cancelled", reason="client"}', values: 0+46x30}
      - {series: 'spanwatch_stream_errors_total{job="impatient", outcome="cancelled", reason="deadline"}', values: 0+4x30}
    alert_rule_test:
      - {alertname: SpanwatchCallsTimingOut, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchCallsTimingOut", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{severity="warning", job="slow"}', value: 1}

  - name: SpanwatchAuthenticationFailing
    interval: 1m
    input_series:
      - {series: 'spanwatch_auth_failures_total{job="old-token", listener="data"}', values: 0+1x30}
      - {series: 'spanwatch_auth_failures_total{job="typo", listener="admin"}', values: 0x12 3x17}
    alert_rule_test:
      - {alertname: SpanwatchAuthenticationFailing, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchAuthenticationFailing", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{severity="warning", job="old-token", listener="data"}', value: 1}

  - name: SpanwatchLagHigh
    interval: 1m
    input_series:
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="slow", le="2.5"}', values: 0+94x30}
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="slow", le="10"}', values: 0+100x30}
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="slow", le="+Inf"}', values: 0+100x30}
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="fine", le="2.5"}', values: 0+96x30}
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="fine", le="10"}', values: 0+100x30}
      - {series: 'spanwatch_settle_lag_seconds_bucket{job="fine", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: SpanwatchLagHigh, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchLagHigh", alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{severity="warning", job="slow"}', value: 1}

  - name: SpanwatchCacheNearlyFull
    interval: 1m
    input_series:
      # One dip must not start the wait anew.
      - {series: 'spanwatch_cache_used_bytes{instance="full"}', values: 95x5 70 95x23}
      - {series: 'spanwatch_cache_budget_bytes{instance="full"}', values: 100x30}
      - {series: 'spanwatch_cache_used_bytes{instance="busy"}', values: 80x30}
      - {series: 'spanwatch_cache_budget_bytes{instance="busy"}', values: 100x30}
      - {series: 'spanwatch_cache_used_bytes{instance="loading"}', values: 0x30}
      - {series: 'spanwatch_cache_budget_bytes{instance="loading"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanwatchCacheNearlyFull, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchCacheNearlyFull", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{severity="warning", instance="full"}', value: 1}

  - name: SpanwatchStreamsNearLimit
    interval: 1m
    input_series:
      - {series: 'spanwatch_streams_open{instance="full"}', values: 95x5 70 95x23}
      - {series: 'spanwatch_streams_limit{instance="full"}', values: 100x30}
      - {series: 'spanwatch_streams_open{instance="busy"}', values: 80x30}
      - {series: 'spanwatch_streams_limit{instance="busy"}', values: 100x30}
    alert_rule_test:
      - {alertname: SpanwatchStreamsNearLimit, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchStreamsNearLimit", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{severity="warning", instance="full"}', value: 1}

  - name: SpanwatchTextUnchecked
    interval: 1m
    input_series:
      - {series: 'spanwatch_answers_total{job="often", coverage="full"}', values: 0+94x60}
      - {series: 'spanwatch_answers_total{job="often", coverage="partial"}', values: 0+3x60}
      - {series: 'spanwatch_answers_total{job="often", coverage="none"}', values: 0+3x60}
      - {series: 'spanwatch_answers_total{job="rare", coverage="full"}', values: 0+96x60}
      - {series: 'spanwatch_answers_total{job="rare", coverage="partial"}', values: 0+4x60}
      - {series: 'spanwatch_answers_total{job="too-few", coverage="none"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: SpanwatchTextUnchecked, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchTextUnchecked", alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{severity="warning", job="often"}', value: 1}

  - name: SpanwatchResponsesUnchecked
    interval: 1m
    input_series:
      - {series: 'spanwatch_gateway_responses_total{job="late", result="clean"}', values: 0+100x60}
      - {series: 'spanwatch_gateway_unchecked_total{job="late", reason="deadline"}', values: 0+6x60}
      - {series: 'spanwatch_gateway_responses_total{job="sampled", result="unchecked"}', values: 0+100x60}
      - {series: 'spanwatch_gateway_unchecked_total{job="sampled", reason="not_sampled"}', values: 0+90x60}
      - {series: 'spanwatch_gateway_unchecked_total{job="sampled", reason="format"}', values: 0+4x60}
    alert_rule_test:
      - {alertname: SpanwatchResponsesUnchecked, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchResponsesUnchecked", alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{severity="warning", job="late"}', value: 1}

  - name: SpanwatchFlaggedShareDrifting
    interval: 1m
    input_series:
      # Each flags 20% for three hours, and then the share in its name.
      - {series: 'spanwatch_answer_risk_count{job="spanwatch", model="40"}', values: 0+100x300}
      - {series: 'spanwatch_flagged_answers_total{job="spanwatch", model="40"}', values: 0+20x180 3640+40x119}
      - {series: 'spanwatch_answer_risk_count{job="spanwatch", model="0"}', values: 0+100x300}
      - {series: 'spanwatch_flagged_answers_total{job="spanwatch", model="0"}', values: 0+20x180 3600x119}
      - {series: 'spanwatch_answer_risk_count{job="spanwatch", model="28"}', values: 0+100x300}
      - {series: 'spanwatch_flagged_answers_total{job="spanwatch", model="28"}', values: 0+20x180 3628+28x119}
      # These have too few answers to tell: now, and before.
      - {series: 'spanwatch_answer_risk_count{job="spanwatch", model="quiet"}', values: 0+100x120 12002+2x179}
      - {series: 'spanwatch_flagged_answers_total{job="spanwatch", model="quiet"}', values: 0+20x120 2402+2x179}
      - {series: 'spanwatch_answer_risk_count{job="spanwatch", model="new"}', values: 0x170 100+100x129}
      - {series: 'spanwatch_flagged_answers_total{job="spanwatch", model="new"}', values: 0x170 10+10x9 150+90x119}
    alert_rule_test:
      - {alertname: SpanwatchFlaggedShareDrifting, eval_time: 3h, exp_alerts: []}
      - {alertname: SpanwatchFlaggedShareDrifting, eval_time: 3h30m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchFlaggedShareDrifting", alertstate="firing"})
        eval_time: 4h20m
        exp_samples:
          - {labels: '{severity="warning", job="spanwatch", model="40"}', value: 1}
          - {labels: '{severity="warning", job="spanwatch", model="0"}', value: 1}

  - name: SpanwatchModelLoadFailed
    interval: 1m
    input_series:
      - {series: 'spanwatch_model_loads_total{instance="broken", result="failed"}', values: 0x9 1x30}
      - {series: 'spanwatch_model_loads_total{instance="fine", result="failed"}', values: 0x40}
      - {series: 'spanwatch_model_loads_total{instance="fine", result="loaded"}', values: 1x9 2x30}
    alert_rule_test:
      - {alertname: SpanwatchModelLoadFailed, eval_time: 9m, exp_alerts: []}
      - {alertname: SpanwatchModelLoadFailed, eval_time: 26m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchModelLoadFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{severity="warning", instance="broken", result="failed"}', value: 1}

  - name: SpanwatchSettingsNotApplied
    interval: 1m
    input_series:
      - {series: 'spanwatch_config_applied{instance="broken"}', values: 0x30}
      - {series: 'spanwatch_config_applied{instance="slow-load"}', values: 1x5 0x5 1x20}
    alert_rule_test:
      - {alertname: SpanwatchSettingsNotApplied, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchSettingsNotApplied", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{severity="warning", instance="broken"}', value: 1}

  - name: SpanwatchKernelFallback
    interval: 1m
    input_series:
      - {series: 'spanwatch_kernel_fallbacks{instance="slow", model="judge"}', values: 1x30}
      - {series: 'spanwatch_kernel_fallbacks{instance="fast", model="judge"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanwatchKernelFallback, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchKernelFallback", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{severity="warning", instance="slow", model="judge"}', value: 1}

  - name: SpanwatchDigestsDiffer
    interval: 1m
    input_series:
      - {series: 'spanwatch_model_info{job="split", instance="a", model="judge", digest="old"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="split", instance="b", model="judge", digest="new"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="split", instance="c", model="judge", digest="new"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="rollout", instance="a", model="judge", digest="old"}', values: 1x20 stale}
      - {series: 'spanwatch_model_info{job="rollout", instance="b", model="judge", digest="new"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="two-models", instance="a", model="judge", digest="new"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="two-models", instance="b", model="judge", digest="new"}', values: 1x60}
      - {series: 'spanwatch_model_info{job="two-models", instance="a", model="german", digest="other"}', values: 1x60}
    alert_rule_test:
      - {alertname: SpanwatchDigestsDiffer, eval_time: 29m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="SpanwatchDigestsDiffer", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{severity="warning", job="split", model="judge"}', value: 1}
