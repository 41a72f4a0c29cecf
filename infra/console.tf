locals {
  ours = "jsonPayload.app=\"ipledger\" jsonPayload.deployment=\"${var.name}\""

  # A log-based metric cannot be a gauge. The mean of a distribution is exact whatever its buckets, so it serves as one.
  counts = [for power in range(21) : pow(2, power)]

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
    pool_free = {
      filter = "jsonPayload.outcome=\"usage\""
      labels = ["cluster", "pool"]
      value  = { field = "jsonPayload.free", unit = "1", bounds = local.counts }
    }
    pool_waiters = {
      filter = "jsonPayload.outcome=\"usage\""
      labels = ["cluster", "pool"]
      value  = { field = "jsonPayload.waiters", unit = "1", bounds = local.counts }
    }
    sweeps = {
      filter = "jsonPayload.outcome=\"swept\""
      labels = ["cluster", "function"]
      value  = null
    }
    heartbeats = {
      filter = "jsonPayload.outcome=\"heartbeat\""
      labels = ["cluster"]
      value  = null
    }
  }

  charts = [
    { title = "Decisions a second", metric = "decisions", aligner = "ALIGN_RATE", reducer = "REDUCE_SUM", by = ["function", "outcome"] },
    { title = "Decisions a second, by reason", metric = "decisions", aligner = "ALIGN_RATE", reducer = "REDUCE_SUM", by = ["cluster", "reason"] },
    { title = "Duration, p99 (ms)", metric = "duration", aligner = "ALIGN_DELTA", reducer = "REDUCE_PERCENTILE_99", by = ["function"] },
    { title = "Pools used (%)", metric = "pool_used", aligner = "ALIGN_DELTA", reducer = "REDUCE_MEAN", by = ["cluster", "pool"] },
    { title = "Free addresses", metric = "pool_free", aligner = "ALIGN_DELTA", reducer = "REDUCE_MEAN", by = ["cluster", "pool"] },
    { title = "Waiters", metric = "pool_waiters", aligner = "ALIGN_DELTA", reducer = "REDUCE_MEAN", by = ["cluster", "pool"] },
    { title = "Sweeps", metric = "sweeps", aligner = "ALIGN_DELTA", reducer = "REDUCE_SUM", by = ["cluster", "function"] },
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
