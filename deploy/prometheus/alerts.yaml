# Sums keep `namespace` apart, since two releases on Kubernetes may share a job's name. Elsewhere
# that label is absent, and changes nothing.
groups:
  - name: spanwatch-availability
    rules:
      - alert: SpanwatchUnavailable
        # A replica that cannot be scraped has no `ready` series, and counts as 0.
        expr: max by (namespace, job) (spanwatch_ready or 0 * up{job=~".*spanwatch.*"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.job }} is ready, so no answer is checked.
          action: Read a replica's log for why it exits or does not load, and undo the last change.

      - alert: SpanwatchNotScraped
        expr: absent(up{job=~".*spanwatch.*"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus has no target in a job with spanwatch in its name.
          action: Check that replicas exist, and that the scrape configuration still selects them.

      - alert: SpanwatchReplicaDown
        expr: up{job=~".*spanwatch.*"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.
          action: Read the target's error in Prometheus. If memory ran out, lower cache_mib or raise the limit.

      - alert: SpanwatchReplicaNotReady
        expr: spanwatch_ready == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready."
          action: If /healthz fails too, restart it. Otherwise its log names the download or load that it waits for.

  - name: spanwatch-calls
    rules:
      - alert: SpanwatchCallsFailing
        expr: |
          sum by (namespace, job) (rate(spanwatch_streams_total{outcome="failed"}[5m]))
            / sum by (namespace, job) (rate(spanwatch_streams_total[5m]))
            > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} fail in the server."
          action: Find the reason on the dashboard. For nan, roll the model back; for forward, read the log, and lower step_tokens if memory ran out.

      - alert: SpanwatchCallsRefused
        # Refusals while a replica loads or drains are part of every rollout.
        expr: |
          sum by (namespace, job) (rate(spanwatch_stream_errors_total{outcome="refused", reason=~"streams|cache|backlog"}[5m]))
            / sum by (namespace, job) (rate(spanwatch_streams_total[5m]))
            > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls find {{ $labels.job }} full."
          action: Add replicas. If the reason is cache or streams and the lag is low, raise cache_mib or max_streams instead.

      - alert: SpanwatchCallsInvalid
        expr: |
          sum by (namespace, job) (rate(spanwatch_streams_total{outcome="invalid"}[5m]))
            / sum by (namespace, job) (rate(spanwatch_streams_total[5m]))
            > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} are rejected for their input."
          action: Find the reason on the dashboard. For too_long, raise the limit that the call's status names; otherwise fix the client.

      - alert: SpanwatchCallsTimingOut
        # A client cancels whenever its user stops an answer, so that reason is left out.
        expr: |
          sum by (namespace, job) (rate(spanwatch_stream_errors_total{outcome="cancelled", reason=~"deadline|idle|age"}[5m]))
            / sum by (namespace, job) (rate(spanwatch_streams_total[5m]))
            > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} run out of time."
          action: For deadline, compare the lag with the clients' deadline. For idle or age, find the client that leaves streams open.

      - alert: SpanwatchAuthenticationFailing
        expr: sum by (namespace, job, listener) (rate(spanwatch_auth_failures_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls to the {{ $labels.listener }} listener of {{ $labels.job }} keep failing to authenticate.
          action: Check that every client got the last token or certificate. If they did, find out who else reaches the port.

  - name: spanwatch-capacity
    rules:
      - alert: SpanwatchLagHigh
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, le) (rate(spanwatch_settle_lag_seconds_bucket[5m])))
            > 2.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One sentence in 20 takes {{ $value | humanizeDuration }} or more to settle on {{ $labels.job }}.
          action: If the queue wait grew, add replicas. If forward passes did, look for CPU throttling or a change of device or model.

      - alert: SpanwatchCacheNearlyFull
        # The mean keeps one quiet scrape from starting the wait anew.
        expr: avg_over_time(spanwatch_cache_used_bytes[5m]) / spanwatch_cache_budget_bytes > 0.85
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Streams hold {{ $value | humanizePercentage }} of the cache of {{ $labels.instance }}.
          action: Raise cache_mib and the memory limit together, or add replicas.

      - alert: SpanwatchStreamsNearLimit
        expr: avg_over_time(spanwatch_streams_open[5m]) / spanwatch_streams_limit > 0.85
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of max_streams open."
          action: If traffic has not grown, find the client that leaves streams open. Otherwise raise max_streams, or add replicas.

  - name: spanwatch-verdicts
    rules:
      - alert: SpanwatchTextUnchecked
        expr: |
          sum by (namespace, job) (increase(spanwatch_answers_total{coverage=~"partial|none"}[30m]))
            / (sum by (namespace, job) (increase(spanwatch_answers_total[30m])) >= 50)
            > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of answers on {{ $labels.job }} are not checked in full."
          action: Find them by coverage in the verdict log. Route their language to a model that reads it, or raise max_pair_passes.

      - alert: SpanwatchResponsesUnchecked
        # Sampling is a choice, and an upstream's error holds no answer.
        expr: |
          sum by (namespace, job) (increase(spanwatch_gateway_unchecked_total{reason!~"not_sampled|upstream"}[30m]))
            / (sum by (namespace, job) (increase(spanwatch_gateway_responses_total[30m])) >= 50)
            > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of a gateway's responses on {{ $labels.job }} are unchecked."
          action: Find the reason in spanwatch_gateway_unchecked_total. Add replicas for overload or deadline, and read the log for config.

      - alert: SpanwatchFlaggedShareDrifting
        # With 300 answers on each side, chance seldom moves a share by 10 points for half an hour.
        expr: |
          abs(
            sum by (namespace, job, model) (increase(spanwatch_flagged_answers_total[1h]))
              / (sum by (namespace, job, model) (increase(spanwatch_answer_risk_count[1h])) >= 300)
            -
            sum by (namespace, job, model) (increase(spanwatch_flagged_answers_total[1d] offset 1h))
              / (sum by (namespace, job, model) (increase(spanwatch_answer_risk_count[1d] offset 1h)) >= 300)
          ) > 0.1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The share of answers that {{ $labels.model }} flags has moved by {{ $value | humanizePercentage }} of all answers since the day before.
          action: If its digest changed, review the new model. Otherwise look for a change in the LLM, its prompts or retrieval.

  - name: spanwatch-models
    rules:
      - alert: SpanwatchModelLoadFailed
        expr: increase(spanwatch_model_loads_total{result="failed"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} failed to load a model, and keeps the ones that it had."
          action: Its log names the cause. Fix the source, or free memory for two models at once, and load again.

      - alert: SpanwatchSettingsNotApplied
        expr: spanwatch_config_applied == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not run as its settings file says."
          action: Its log names the cause. Fix or revert the file before a replica restarts with it.

      - alert: SpanwatchKernelFallback
        expr: spanwatch_kernel_fallbacks > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} runs without a fast path on {{ $labels.instance }}. Its scores are right, but slower."
          action: Run spanwatch doctor there, which names the cause and the remedy.

      - alert: SpanwatchDigestsDiffer
        # Replicas differ during every rollout, hence the long wait.
        expr: count by (namespace, job, model) (group by (namespace, job, model, digest) (spanwatch_model_info)) > 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Replicas of {{ $labels.job }} serve {{ $value }} versions of {{ $labels.model }}, so a verdict depends on the replica.
          action: Find the odd replicas on the dashboard, and pin the model's digest in the settings file.
