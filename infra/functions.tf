locals {
  artefacts = coalesce(var.artefacts, "${path.module}/../dist/functions")
  # By function: its zip file, which is named after its content, so that new code is a change to apply.
  manifest = try(jsondecode(file("${local.artefacts}/manifest.json")), {})

  function_config = merge(local.config, {
    clusters = [
      for name, cluster in local.clusters : merge(local.cluster_config[name], {
        for key, value in { gkeEndpoint = cluster.gke_endpoint, kubeconfig = cluster.by_token ? "/secrets/${name}/kubeconfig" : null } :
        key => value if value != null
      })
    ]
  })
  timeout_seconds = 120
}

resource "google_storage_bucket" "source" {
  project                     = var.project
  name                        = "${var.project}-${var.name}-source"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true

  depends_on = [google_project_service.api]
}

resource "google_storage_bucket_object" "source" {
  for_each = local.deployed

  bucket = google_storage_bucket.source.name
  name   = lookup(local.manifest, each.key, "missing")
  source = "${local.artefacts}/${lookup(local.manifest, each.key, "missing")}"

  lifecycle {
    precondition {
      condition     = contains(keys(local.manifest), each.key)
      error_message = "There is no artefact for ${each.key} in ${local.artefacts}: run `npm run build` first."
    }
  }
}

resource "google_service_account" "build" {
  project      = var.project
  account_id   = "${var.name}-build"
  display_name = "ipledger: builds the functions"

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "build" {
  for_each = toset(["roles/logging.logWriter", "roles/artifactregistry.writer", "roles/storage.objectViewer"])

  project = var.project
  role    = each.key
  member  = google_service_account.build.member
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
    runtime         = "nodejs24"
    entry_point     = "reconcile"
    service_account = google_service_account.build.name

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
    timeout_seconds                  = local.timeout_seconds
    environment_variables            = { IPLEDGER_CONFIG = jsonencode(local.function_config), IPLEDGER_DEPLOYMENT = var.name }

    vpc_connector                 = try(var.vpc.connector, null)
    vpc_connector_egress_settings = try(var.vpc.connector, null) == null ? null : local.egress
    direct_vpc_egress             = try(var.vpc.subnetwork, null) == null ? null : "VPC_EGRESS_${local.egress}"

    dynamic "direct_vpc_network_interface" {
      for_each = try(var.vpc.subnetwork, null) == null ? [] : [var.vpc]

      content {
        network    = direct_vpc_network_interface.value.network
        subnetwork = direct_vpc_network_interface.value.subnetwork
      }
    }

    # A volume at `latest` follows rotation. A secret in the environment would be fixed when the instance starts.
    dynamic "secret_volumes" {
      for_each = [for route in local.token_routes : route.cluster if route.function == each.key]

      content {
        project_id = data.google_project.this.number
        secret     = google_secret_manager_secret.kubeconfig[secret_volumes.value].secret_id
        mount_path = "/secrets/${secret_volumes.value}"

        versions {
          version = "latest"
          path    = "kubeconfig"
        }
      }
    }
  }

  lifecycle {
    precondition {
      condition     = length(jsonencode(local.function_config)) < 32000
      error_message = "The config exceeds the 32 KB of an environment variable: split the fleet between two deployments."
    }
  }

  depends_on = [
    google_project_iam_member.build,
    google_project_iam_member.ledger,
    google_secret_manager_secret_iam_member.kubeconfig,
    google_secret_manager_secret_version.placeholder,
    google_firestore_field.body,
  ]
}

locals {
  egress = try(var.vpc.all_traffic, false) ? "ALL_TRAFFIC" : "PRIVATE_RANGES_ONLY"
}
