# The panels of the Grafana dashboard, which templates/monitoring.yaml lays out in two columns.
panels:
  - title: Pools used
    unit: percentunit
    expr: max by (cluster, pool) (ipledger_pool_used_ratio{cluster=~"$cluster"})
    legend: "{{cluster}} {{pool}}"
  - title: Free addresses
    unit: short
    expr: min by (cluster, pool) (ipledger_pool_free{cluster=~"$cluster"})
    legend: "{{cluster}} {{pool}}"
  - title: Waiters
    unit: short
    expr: max by (cluster, pool) (ipledger_pool_waiters{cluster=~"$cluster"})
    legend: "{{cluster}} {{pool}}"
  - title: Oldest wait
    unit: s
    expr: max by (cluster, function) (ipledger_oldest_wait_seconds{cluster=~"$cluster"})
    legend: "{{cluster}} {{function}}"
  - title: Results
    unit: ops
    expr: sum by (function, outcome) (rate(ipledger_results_total{cluster=~"$cluster"}[5m]))
    legend: "{{function}} {{outcome}}"
  - title: Duration, p99
    unit: s
    expr: histogram_quantile(0.99, sum by (function, le) (rate(ipledger_reconcile_duration_seconds_bucket{cluster=~"$cluster"}[5m])))
    legend: "{{function}}"
  - title: Findings
    unit: short
    expr: max by (cluster, reason) (ipledger_findings{cluster=~"$cluster"})
    legend: "{{cluster}} {{reason}}"
  - title: Time since the last sweep
    unit: s
    expr: time() - max by (cluster, function) (ipledger_last_sweep_timestamp_seconds{cluster=~"$cluster"} > 0)
    legend: "{{cluster}} {{function}}"
  - title: Watch age
    unit: s
    expr: max by (cluster) (ipledger_watch_age_seconds{cluster=~"$cluster"})
    legend: "{{cluster}}"
  - title: Backlog age
    unit: s
    expr: max by (cluster, function) (ipledger_backlog_age_seconds{cluster=~"$cluster"})
    legend: "{{cluster}} {{function}}"
  - title: Ledger conflicts
    unit: ops
    expr: sum(rate(ipledger_ledger_conflicts_total[5m]))
    legend: "conflicts"
  - title: Messages published
    unit: ops
    expr: sum by (cluster) (rate(ipledger_published_total{cluster=~"$cluster"}[5m]))
    legend: "{{cluster}}"
