locals {
  alerts = {
    for key, alert in yamldecode(replace(replace(
      file("${path.module}/chart/alerts.yaml"),
      "POOL_FULL_PERCENT", local.alerting.pool_full_percent),
    "LONG_WAIT_SECONDS", local.alerting.long_wait_seconds)) :
    key => {
      title = alert.title
      logs  = try(alert.logs, null)
      text  = "${alert.advice}\n\nDeployment `${var.name}` in project `${var.project}`. [Runbook](${local.alerting.runbook_url}#${alert.runbook})"
    }
  }

  # The resource type under which a cluster's pod logs.
  pod_resource = { for name, cluster in local.clusters : name => contains(keys(local.sends_log), name) ? "generic_task" : "k8s_container" }
  # By function: the resource types under which its sweeps are logged.
  sweep_resources = {
    for pair in distinct(flatten([for name, cluster in local.clusters : [
      for function in cluster.enabled : { function = function, type = cluster.outbound_only ? local.pod_resource[name] : "cloud_run_revision" }
    ]])) : pair.function => pair.type...
  }
}

resource "google_monitoring_alert_policy" "from_log" {
  for_each = { for alert in local.alerts : alert.title => alert if alert.logs != null }

  project               = var.project
  display_name          = "${var.name}: ${each.key}"
  combiner              = "OR"
  notification_channels = local.alerting.channels
  user_labels           = { deployment = var.name }

  conditions {
    display_name = each.key

    condition_matched_log {
      filter           = "${local.ours} ${each.value.logs}"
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
    content = each.value.text
  }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "dead_letters" {
  project               = var.project
  display_name          = "${var.name}: ${local.alerts.DeadLetters.title}"
  combiner              = "OR"
  notification_channels = local.alerting.channels
  user_labels           = { deployment = var.name }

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
    content = local.alerts.DeadLetters.text
  }
}

resource "google_monitoring_alert_policy" "old_backlog" {
  project               = var.project
  display_name          = "${var.name}: ${local.alerts.BacklogOld.title}"
  combiner              = "OR"
  notification_channels = local.alerting.channels
  user_labels           = { deployment = var.name }

  conditions {
    display_name = "The oldest message of a subscription is five minutes old"

    condition_threshold {
      # The dash leaves out the dead letters, whose name goes on with an underscore.
      filter          = "metric.type=\"pubsub.googleapis.com/subscription/oldest_unacked_message_age\" AND resource.type=\"pubsub_subscription\" AND resource.label.subscription_id=starts_with(\"${var.name}-\")"
      comparison      = "COMPARISON_GT"
      threshold_value = 300
      duration        = "60s"
    }
  }

  documentation {
    content = local.alerts.BacklogOld.text
  }

  depends_on = [google_project_service.api]
}

resource "google_monitoring_alert_policy" "silent_forwarder" {
  for_each = local.clusters

  project               = var.project
  display_name          = "${var.name}: the forwarder of ${each.key} is silent"
  combiner              = "OR"
  notification_channels = local.alerting.channels
  user_labels           = { deployment = var.name }

  conditions {
    display_name = "No heartbeat for ten minutes"

    condition_absent {
      filter   = "metric.type=\"logging.googleapis.com/user/${google_logging_metric.metric["heartbeats"].name}\" AND resource.type=\"${local.pod_resource[each.key]}\" AND metric.label.cluster=\"${each.key}\""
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
    content = local.alerts.ForwarderSilent.text
  }

  # A new metric takes minutes to become known to Monitoring. The functions take that long to build.
  depends_on = [google_cloudfunctions2_function.function]
}

# One for each function, with a time series for each cluster. One for each cluster too would make a thousand policies.
resource "google_monitoring_alert_policy" "missing_sweeps" {
  for_each = local.sweep_resources

  project               = var.project
  display_name          = "${var.name}: ${local.alerts.SweepsMissing.title} for ${each.key}"
  combiner              = "OR"
  notification_channels = local.alerting.channels
  user_labels           = { deployment = var.name }

  dynamic "conditions" {
    for_each = sort(each.value)

    content {
      display_name = "Three sweeps were missed (${conditions.value})"

      condition_absent {
        filter = "metric.type=\"logging.googleapis.com/user/${google_logging_metric.metric["sweeps"].name}\" AND resource.type=\"${conditions.value}\" AND metric.label.function=\"${each.key}\""
        # A log-based metric may come two minutes late.
        duration = "${(3 * local.functions[each.key].sweep_minutes + 2) * 60}s"

        aggregations {
          alignment_period     = "60s"
          per_series_aligner   = "ALIGN_DELTA"
          cross_series_reducer = "REDUCE_SUM"
          group_by_fields      = ["metric.label.cluster"]
        }
      }
    }
  }

  documentation {
    content = local.alerts.SweepsMissing.text
  }

  depends_on = [google_cloudfunctions2_function.function]
}
