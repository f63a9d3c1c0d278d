# Example Prometheus alerts on the metrics of `serve`, which docs/reference/api.md describes.
# Every server reports the whole fleet, so the rules take `max` over servers and never `sum`.
groups:
  - name: okstra-workers
    rules:
      - alert: OkstraUnreachable
        expr: absent(okstra_workers)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API server can be scraped, or none can reach Redis.

      - alert: OkstraNoWorkers
        expr: max(okstra_workers) == 0 and max(okstra_open_runs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Runs are open, and no worker is live.

      - alert: OkstraBacklogIsOld
        expr: max by (model) (okstra_backlog_oldest_wait_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Steps have waited over 15 minutes for {{ $labels.model }}. Add workers that serve it.

      - alert: OkstraAccountPaused
        expr: max by (account) (okstra_account_paused) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A limit has paused account {{ $labels.account }} for half an hour.

      - alert: OkstraModelPaused
        expr: max by (account, vendor_model) (okstra_model_paused) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A limit has paused {{ $labels.vendor_model }} on account {{ $labels.account }} for half an hour.

      - alert: OkstraAttemptsFail
        expr: |
          sum by (model) (max by (model, error_class) (
            rate(okstra_attempts_total{error_class!~"none|cancelled|handed_back|abandoned"}[30m])))
          / sum by (model) (max by (model, error_class) (rate(okstra_attempts_total[30m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the attempts on {{ $labels.model }} fail.

      - alert: OkstraLoginFails
        expr: max by (model) (increase(okstra_attempts_total{error_class=~"auth|no_credit"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A worker's login for {{ $labels.model }} is refused, or has no credit.

      - alert: OkstraSpendIsHigh
        expr: sum(max by (model) (increase(okstra_cost_usd_total[1h]))) > 100
        labels: {severity: warning}
        annotations:
          summary: The fleet spent over 100 USD at list price in the last hour.
