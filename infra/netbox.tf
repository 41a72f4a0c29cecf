# The function netbox syncs each space with its NetBox. Every other part gets the same entries, so that it waits for the first sync.

locals {
  netbox = module.inputs.checked.netbox

  # The spaces that use one NetBox share its token. No cluster's secret has an underscore in its name.
  netbox_secret = {
    for space, entry in local.netbox : space => "${var.name}_netbox_${replace(lower(regex("://([^/]+)", entry.url)[0]), "/[^a-z0-9]/", "-")}"
  }

  netbox_config = {
    for space, entry in local.netbox : space => merge(
      { for key, value in entry : key => value if value != null },
      { space = space, tokenSecret = "projects/${var.project}/secrets/${local.netbox_secret[space]}", scheduled = true },
    )
  }

  # A certificate is large, and only what calls NetBox needs it.
  netbox_to_await = { for space, entry in local.netbox_config : space => { for key, value in entry : key => value if key != "caCertificate" } }

  # A sync stops itself after 270 s, and the next one goes on where it stopped.
  sync_timeout_seconds = 300
}

# It has no version until the operator adds one, so that the token is not in Terraform's state.
resource "google_secret_manager_secret" "netbox" {
  for_each = toset(values(local.netbox_secret))

  project   = var.project
  secret_id = each.key

  replication {
    auto {}
  }

  depends_on = [google_project_service.api]
}

resource "google_secret_manager_secret_iam_member" "netbox" {
  for_each = toset(values(local.netbox_secret))

  project   = var.project
  secret_id = google_secret_manager_secret.netbox[each.key].secret_id
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.function["netbox"].member
}

resource "google_cloud_scheduler_job" "netbox" {
  for_each = local.netbox

  project          = var.project
  region           = var.region
  name             = "${var.name}_netbox_${replace(each.key, ".", "_")}"
  schedule         = "*/5 * * * *"
  time_zone        = "Etc/UTC"
  attempt_deadline = "${local.sync_timeout_seconds}s"

  http_target {
    http_method = "POST"
    uri         = "${google_cloudfunctions2_function.function["netbox"].service_config[0].uri}/spaces/${each.key}/"

    oidc_token {
      service_account_email = google_service_account.push.email
      audience              = google_cloudfunctions2_function.function["netbox"].service_config[0].uri
    }
  }

  depends_on = [google_cloud_run_service_iam_member.push]
}
