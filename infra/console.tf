locals {
  ours = "jsonPayload.app=\"ipledger\""

  metrics = {
    decisions = {
      filter = "jsonPayload.durationMs:*"
      labels = ["cluster", "function", "outcome", "reason"]
      value  = null
    }
    duration = {
      filter = "jsonPayload.durationMs:*"
      labels = ["cluster", "function"]
      value  = { field = "jsonPayload.durationMs", unit = "ms", bounds = [for power in range(17) : pow(2, power)] }
    }
    pool_used = {
      filter = "jsonPayload.outcome=\"usage\""
      labels = ["cluster", "pool"]
      value  = { field = "jsonPayload.usedPercent", unit = "%", bounds = range(0, 102, 2) }
    }
    heartbeats = {
      filter = "jsonPayload.outcome=\"heartbeat\""
      labels = ["cluster"]
      value  = null
    }
  }

  log_alerts = {
    "a pool is nearly full" = {
      filter = "jsonPayload.outcome=\"usage\" jsonPayload.usedPercent>=${var.alerts.pool_full_percent}"
      advice = "Grow the pool, or release what is quarantined in it."
    }
    "an object has waited long" = {
      filter = "jsonPayload.outcome=\"waiting\" jsonPayload.waitedSeconds>=${var.alerts.long_wait_seconds} jsonPayload.reason!=\"ReleasePending\""
      advice = "The line's message says what it waits for."
    }
    "an egress address is in trouble" = {
      filter = "jsonPayload.outcome=\"alarm\""
      advice = "A namespace's outbound traffic may be dropped. The reasons are listed in docs/egress-ip.md."
    }
    "an address is contested or quarantined" = {
      filter = "jsonPayload.outcome=\"finding\" jsonPayload.reason=(\"Contested\" OR \"Quarantined\" OR \"InUseElsewhere\")"
      advice = "Only an operator can settle this. Find out which machine really uses the address."
    }
    "a sweep or a publish fails" = {
      filter = "((jsonPayload.outcome=\"failed\" jsonPayload.object=\"Sweep/all\") OR jsonPayload.reason=\"PublishFailed\")"
      advice = "If it goes on, nothing is being served there. A revoked token or missing RBAC shows only here: run ipledger doctor."
    }
    "a cluster and the ledger do not belong together" = {
      filter = "jsonPayload.reason=\"LedgerMismatch\""
      advice = "Nothing is written for this cluster. The line names the command to run. Check its kubeconfig and the database before you rebind."
    }
    "the ledger was behind its clusters" = {
      filter = "jsonPayload.reason=\"LedgerBehind\""
      advice = "The clusters are imported again by themselves. Repeat the reservations and freezes that were made since the backup."
    }
  }

  charts = [
    { title = "Decisions a second", metric = "decisions", aligner = "ALIGN_RATE", reducer = "REDUCE_SUM", by = ["function", "outcome"] },
    { title = "Decisions a second, by reason", metric = "decisions", aligner = "ALIGN_RATE", reducer = "REDUCE_SUM", by = ["cluster", "reason"] },
    { title = "Duration, p99 (ms)", metric = "duration", aligner = "ALIGN_DELTA", reducer = "REDUCE_PERCENTILE_99", by = ["function"] },
    { title = "Pools used (%)", metric = "pool_used", aligner = "ALIGN_DELTA", reducer = "REDUCE_MEAN", by = ["cluster", "pool"] },
    { title = "Forwarder heartbeats", metric = "heartbeats", aligner = "ALIGN_DELTA", reducer = "REDUCE_SUM", by = ["cluster"] },
  ]
}

resource "google_logging_metric" "metric" {
  for_each = local.metrics

  project          = var.project
  name             = "${var.name}/${each.key}"
  filter           = "${local.ours} ${each.value.filter}"
  label_extractors = { for label in each.value.labels : label => "EXTRACT(jsonPayload.${label})" }
  value_extractor  = each.value.value == null ? null : "EXTRACT(${each.value.value.field})"

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = each.value.value == null ? "INT64" : "DISTRIBUTION"
    unit        = try(each.value.value.unit, "1")

    dynamic "labels" {
      for_each = each.value.labels

      content {
        key = labels.value
      }
    }
  }

  dynamic "bucket_options" {
    for_each = each.value.value[*]

    content {
      explicit_buckets {
        bounds = bucket_options.value.bounds
      }
    }
  }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "from_log" {
  for_each = local.log_alerts

  project               = var.project
  display_name          = "${var.name}: ${each.key}"
  combiner              = "OR"
  notification_channels = var.alerts.channels

  conditions {
    display_name = each.key

    condition_matched_log {
      filter           = "${local.ours} ${each.value.filter}"
      label_extractors = { for label in ["cluster", "reason"] : label => "EXTRACT(jsonPayload.${label})" }
    }
  }

  alert_strategy {
    # The sweep repeats a finding every five minutes, so half an hour without one means that it is over.
    auto_close = "1800s"

    notification_rate_limit {
      period = "3600s"
    }
  }

  documentation {
    content = each.value.advice
  }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "dead_letters" {
  project               = var.project
  display_name          = "${var.name}: messages were dead-lettered"
  combiner              = "OR"
  notification_channels = var.alerts.channels

  conditions {
    display_name = "Dead letters are waiting"

    condition_threshold {
      filter          = "metric.type=\"pubsub.googleapis.com/subscription/num_undelivered_messages\" AND resource.type=\"pubsub_subscription\" AND resource.label.subscription_id=\"${google_pubsub_subscription.dead_letters.name}\""
      comparison      = "COMPARISON_GT"
      threshold_value = 0
      duration        = "60s"
    }
  }

  documentation {
    content = "A function could not reach its cluster or the ledger for a quarter of an hour. Mend that, then purge the subscription: the sweep redoes the work."
  }
}

resource "google_monitoring_alert_policy" "silent_forwarder" {
  for_each = local.clusters

  project               = var.project
  display_name          = "${var.name}: the forwarder of ${each.key} is silent"
  combiner              = "OR"
  notification_channels = var.alerts.channels

  conditions {
    display_name = "No heartbeat for ten minutes"

    condition_absent {
      filter   = "metric.type=\"logging.googleapis.com/user/${google_logging_metric.metric["heartbeats"].name}\" AND resource.type=\"${contains(keys(local.sends_log), each.key) ? "generic_task" : "k8s_container"}\" AND metric.label.cluster=\"${each.key}\""
      duration = "600s"

      # Summed, or every replaced pod would count as a silent one.
      aggregations {
        alignment_period     = "120s"
        per_series_aligner   = "ALIGN_DELTA"
        cross_series_reducer = "REDUCE_SUM"
      }
    }
  }

  documentation {
    content = "The pod is down, or one of its watches is stale: see its /healthz. Meanwhile only the sweep serves this cluster."
  }

  # A new metric takes minutes to become known to Monitoring. The functions take that long to build.
  depends_on = [google_cloudfunctions2_function.function]
}

resource "google_monitoring_dashboard" "overview" {
  project = var.project
  dashboard_json = jsonencode({
    displayName = var.name
    gridLayout = {
      columns = "2"
      widgets = concat(
        [for chart in local.charts : {
          title = chart.title
          xyChart = {
            dataSets = [{
              plotType   = "LINE"
              targetAxis = "Y1"
              timeSeriesQuery = {
                timeSeriesFilter = {
                  filter = "metric.type=\"logging.googleapis.com/user/${google_logging_metric.metric[chart.metric].name}\""
                  aggregation = {
                    alignmentPeriod    = "300s"
                    perSeriesAligner   = chart.aligner
                    crossSeriesReducer = chart.reducer
                    groupByFields      = [for label in chart.by : "metric.label.${label}"]
                  }
                }
              }
            }]
          }
        }],
        [{ title = "Warnings and errors", logsPanel = { filter = "${local.ours} severity>=WARNING" } }],
      )
    }
  })
}
