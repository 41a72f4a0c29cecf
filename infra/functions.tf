locals {
  runtime         = "nodejs24"
  timeout_seconds = 120

  # By function. It needs its own settings, and of the other functions only where they run, since a space waits for each.
  function_config = {
    for function in keys(local.deployed) : function => jsonencode(merge(local.config, {
      clusters = [
        for name, cluster in local.clusters : merge(
          { for key, value in local.cluster_config[name] : key => value if key != "topic" },
          { functions = merge({ for other in cluster.enabled : other => {} }, { for own, settings in local.cluster_config[name].functions : own => settings if own == function || contains(local.switched_off[name], own) }) },
          { for key in ["gkeEndpoint"] : key => cluster.gke_endpoint if cluster.on_gke && contains(cluster.enabled, function) },
          { for key in ["kubeconfigSecret"] : key => "projects/${var.project}/secrets/${cluster.id}-kubeconfig" if cluster.by_token && contains(cluster.enabled, function) },
        )
      ]
    }, { for key in ["netbox"] : key => [for space, entry in local.netbox_config : merge(local.netbox_to_await[space], { for name, value in entry : name => value if function == "netbox" })] if length(local.netbox) > 0 }))
  }

  # An environment variable holds 32 KB. A config is compressed only when it must be, so that a plan usually shows it.
  most_variable_bytes = 32000
  config_variable = {
    for function, config in local.function_config : function =>
    length(config) < local.most_variable_bytes ? tomap({ IPLEDGER_CONFIG = config }) : tomap({ IPLEDGER_CONFIG_GZIP = base64gzip(config) })
  }
}

resource "google_service_account" "function" {
  for_each = local.deployed

  project      = var.project
  account_id   = "${var.name}-${each.key}"
  display_name = "ipledger: ${each.key}"

  depends_on = [google_project_service.api]
}

resource "google_cloudfunctions2_function" "function" {
  for_each = local.deployed

  project  = var.project
  location = var.region
  name     = "${var.name}-${each.key}"

  build_config {
    runtime           = local.runtime
    entry_point       = "reconcile"
    service_account   = google_service_account.build.name
    docker_repository = google_artifact_registry_repository.images.id

    source {
      storage_source {
        bucket = google_storage_bucket.source.name
        object = google_storage_bucket_object.source[each.key].name
      }
    }
  }

  service_config {
    service_account_email            = google_service_account.function[each.key].email
    ingress_settings                 = "ALLOW_INTERNAL_ONLY"
    available_cpu                    = "1"
    available_memory                 = "512Mi"
    max_instance_request_concurrency = 250
    max_instance_count               = 4
    timeout_seconds                  = each.key == "netbox" ? local.sync_timeout_seconds : local.timeout_seconds
    environment_variables            = merge(local.config_variable[each.key], { IPLEDGER_DEPLOYMENT = var.name })

    vpc_connector                 = local.connector
    vpc_connector_egress_settings = local.connector == null ? null : local.egress
    direct_vpc_egress             = local.subnetwork == null ? null : "VPC_EGRESS_${local.egress}"

    dynamic "direct_vpc_network_interface" {
      for_each = local.subnetwork[*]

      content {
        network    = local.network
        subnetwork = local.subnetwork
      }
    }
  }

  lifecycle {
    precondition {
      condition     = length(values(local.config_variable[each.key])[0]) < local.most_variable_bytes
      error_message = "Even compressed, the config of ${each.key} exceeds the 32 KB of an environment variable: split the fleet between two deployments."
    }
  }

  depends_on = [
    google_cloudfunctions2_function.first,
    google_project_iam_member.ledger,
    google_secret_manager_secret_iam_member.kubeconfig,
    google_secret_manager_secret_iam_member.netbox,
    google_firestore_field.body,
    google_compute_subnetwork_iam_member.shared_vpc,
    google_project_iam_member.shared_vpc,
  ]
}
