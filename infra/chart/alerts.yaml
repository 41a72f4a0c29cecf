# Every alert, once. The Terraform module makes Cloud Monitoring policies of them, and the chart Prometheus rules.
#
#   title    The policy's name. Terraform's state knows it by this, so it does not change.
#   runbook  The heading of its section in docs/runbook.md.
#   logs     The log lines that raise it in the cloud. Without this, console.tf has a condition on a metric.
#   expr     Its PromQL. `SELECTOR` stands for the labels that select one installation's pods.
PoolNearlyFull:
  title: a pool is nearly full
  runbook: a-pool-is-full
  advice: Grow the pool, or release what is quarantined in it.
  logs: jsonPayload.outcome="usage" jsonPayload.usedPercent>=POOL_FULL_PERCENT
  expr: ipledger_pool_used_ratio{SELECTOR} >= POOL_FULL_PERCENT / 100
LongWait:
  title: an object has waited long
  runbook: a-claim-is-stuck
  advice: The log says which object it is, and what it waits for.
  logs: jsonPayload.outcome="waiting" jsonPayload.waitedSeconds>=LONG_WAIT_SECONDS jsonPayload.reason!="ReleasePending"
  expr: ipledger_oldest_wait_seconds{SELECTOR} >= LONG_WAIT_SECONDS
EgressAlarm:
  title: an egress address is in trouble
  runbook: an-egress-address-is-in-trouble
  advice: A namespace's outbound traffic may be dropped.
  logs: jsonPayload.outcome="alarm"
  expr: ipledger_findings{SELECTOR, reason="Alarm"} > 0
AddressInDoubt:
  title: an address is contested or quarantined
  runbook: an-address-is-contested-or-quarantined
  advice: Only an operator can settle this. Find out which machine really uses the address.
  logs: jsonPayload.outcome="finding" jsonPayload.reason=("Contested" OR "Quarantined" OR "InUseElsewhere")
  expr: ipledger_findings{SELECTOR, reason=~"Contested|Quarantined|InUseElsewhere"} > 0
SweepOrPublishFails:
  title: a sweep or a publish fails
  runbook: nothing-is-served
  advice: If it goes on, nothing is being served there. Run ipledger verify.
  logs: ((jsonPayload.outcome="failed" jsonPayload.object="Sweep/all") OR jsonPayload.reason="PublishFailed")
  expr: >-
    increase(ipledger_sweeps_total{SELECTOR, outcome="failed"}[10m]) > 0
    or increase(ipledger_publish_failures_total{SELECTOR}[10m]) > 0
ReconcilesFail:
  title: reconciles fail
  runbook: a-claim-is-stuck
  advice: The cluster or a cloud refuses what a function does for some objects, as an admission webhook may. The log names one of them.
  logs: jsonPayload.outcome="finding" jsonPayload.reason="ReconcilesFail"
  expr: ipledger_findings{SELECTOR, reason="ReconcilesFail"} > 0
LedgerMismatch:
  title: a cluster and the ledger do not belong together
  runbook: a-cluster-is-refused
  advice: Nothing is issued for this cluster. The log names the command to run. Check its kubeconfig and the database before you rebind.
  logs: jsonPayload.reason="LedgerMismatch"
  expr: ipledger_problem{SELECTOR, reason="LedgerMismatch"} > 0
LedgerBehind:
  title: the ledger was behind its clusters
  runbook: the-ledger-is-rolled-back
  advice: The clusters are imported again by themselves. Repeat the reservations and freezes that were made since the backup.
  logs: jsonPayload.reason="LedgerBehind"
  expr: time() - ipledger_ledger_behind_timestamp_seconds{SELECTOR} < 1800
ClusterUnserved:
  title: nobody serves a cluster of a shared space
  runbook: nobody-serves-a-cluster
  advice: Addresses that the cluster begins to use can be issued to others. Serve it, or retire it.
  logs: jsonPayload.reason="ClusterUnserved"
  expr: count(ipledger_problem{SELECTOR, reason="ClusterUnserved"}) > 0
ConfigRefused:
  title: a changed config is not in force
  runbook: a-changed-config-is-refused
  advice: The old config still serves, but the next start would read the new one. The log says what to correct.
  logs: jsonPayload.reason="ConfigRefused"
  expr: count(ipledger_problem{SELECTOR, reason="ConfigRefused"}) > 0
NetBoxSync:
  title: a sync with NetBox fails or finds a problem
  runbook: a-sync-with-netbox-fails
  advice: What the last sync reserved stays reserved, but addresses that NetBox has got since can be issued. Run ipledger status.
  logs: jsonPayload.function="netbox" jsonPayload.outcome=("failed" OR "finding")
  expr: increase(ipledger_netbox_problems_total{SELECTOR}[15m]) > 0
ForwarderSilent:
  title: the forwarder is silent
  runbook: nothing-is-served
  advice: The pod is down, or one of its watches is stale. In the cloud, only the sweep serves this cluster meanwhile.
  expr: max by (cluster) (ipledger_watches_fresh{SELECTOR}) == 0 or absent(ipledger_watches_fresh{SELECTOR})
  for: 10m
SweepsMissing:
  title: sweeps are missing
  runbook: nothing-is-served
  advice: A function has missed three sweeps, so lost messages and drift go unrepaired. Run ipledger verify and, if that passes, check the job in Cloud Scheduler.
  expr: time() - ipledger_last_sweep_timestamp_seconds{SELECTOR} > 3 * ipledger_sweep_period_seconds{SELECTOR}
  # Time for the first sweep after a start, before which the time of the last one is 0.
  for: 5m
BacklogOld:
  title: a message has waited five minutes
  runbook: nothing-is-served
  advice: A function is down or cannot keep up. Run ipledger verify.
  expr: ipledger_backlog_age_seconds{SELECTOR} > 300
# Only Pub/Sub gives up on a message, so this one has no rule for Prometheus.
DeadLetters:
  title: messages were dead-lettered
  runbook: nothing-is-served
  advice: "A function could not reach its cluster or the ledger for a quarter of an hour. Mend that, then purge the subscription: the sweep redoes the work."
