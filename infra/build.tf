# From a function's zip file to its image.

locals {
  artefacts = coalesce(var.artefacts, "${path.module}/../dist/functions")
  # By function: its zip file, which is named after its content, so that new code is a change to apply.
  manifest = try(jsondecode(file("${local.artefacts}/manifest.json")), {})

  # Ours, and those into which Cloud Run functions copies a source before it is built.
  source_buckets = ["${var.project}-${var.name}-source/", "gcf-v2-sources-", "gcf-v2-uploads-", "run-sources-"]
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
  for_each = toset(["roles/logging.logWriter"])

  project = var.project
  role    = each.key
  member  = google_service_account.build.member
}

resource "google_project_iam_member" "read_sources" {
  project = var.project
  role    = "roles/storage.objectViewer"
  member  = google_service_account.build.member

  condition {
    title      = "Only the sources of functions"
    expression = join(" || ", [for bucket in local.source_buckets : "resource.name.startsWith(\"projects/_/buckets/${bucket}\")"])
  }
}

# A repository of our own, so that the build account can replace no other function's image.
resource "google_artifact_registry_repository" "images" {
  project       = var.project
  location      = var.region
  repository_id = "${var.name}-functions"
  format        = "DOCKER"

  depends_on = [google_project_service.api]
}

resource "google_artifact_registry_repository_iam_member" "build" {
  project    = var.project
  location   = var.region
  repository = google_artifact_registry_repository.images.repository_id
  role       = "roles/artifactregistry.writer"
  member     = google_service_account.build.member
}

resource "google_service_account" "first" {
  project      = var.project
  account_id   = "${var.name}-first"
  display_name = "ipledger: has no permissions"

  depends_on = [google_project_service.api]
}

# A region's first function makes Google create a bucket and Cloud Run's service agent. Functions that are created at the
# same time race for that, and all but one fail. So the others wait for this one, which nothing can call.
resource "google_cloudfunctions2_function" "first" {
  count = min(length(local.deployed), 1)

  project     = var.project
  location    = var.region
  name        = "${var.name}-first"
  description = "Idle. It only makes the first apply in a region succeed."

  build_config {
    runtime           = local.runtime
    entry_point       = "reconcile"
    service_account   = google_service_account.build.name
    docker_repository = google_artifact_registry_repository.images.id

    source {
      storage_source {
        bucket = google_storage_bucket.source.name
        object = values(google_storage_bucket_object.source)[0].name
      }
    }
  }

  service_config {
    service_account_email = google_service_account.first.email
    ingress_settings      = "ALLOW_INTERNAL_ONLY"
    max_instance_count    = 1
    environment_variables = {
      IPLEDGER_CONFIG = jsonencode(merge(local.config, { clusters = [{ name = "none", functions = { claim-binding = {} } }] }))
    }
  }

  lifecycle {
    ignore_changes = [build_config, service_config]
  }

  depends_on = [
    google_project_iam_member.build,
    google_project_iam_member.read_sources,
    google_artifact_registry_repository_iam_member.build,
  ]
}
