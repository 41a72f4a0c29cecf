locals {
  pubsub_agent = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-pubsub.iam.gserviceaccount.com"
}

# Google would make the agent only at some time after its first use, and until then refuses every grant to it.
resource "google_workload_identity_service_agent" "pubsub" {
  parent = "projects/${data.google_project.this.number}/locations/global/serviceProducers/pubsub.googleapis.com"

  depends_on = [google_project_service.api]
}

resource "google_pubsub_topic" "cluster" {
  for_each = local.pushed

  project = var.project
  name    = each.value.id

  depends_on = [google_project_service.api]
}

resource "google_service_account" "push" {
  project      = var.project
  account_id   = "${var.name}-push"
  display_name = "ipledger: Pub/Sub pushes as this"

  depends_on = [google_project_service.api]
}

resource "google_service_account_iam_member" "push_tokens" {
  service_account_id = google_service_account.push.name
  role               = "roles/iam.serviceAccountTokenCreator"
  member             = local.pubsub_agent

  depends_on = [google_workload_identity_service_agent.pubsub]
}

resource "google_cloud_run_service_iam_member" "push" {
  for_each = local.deployed

  project  = var.project
  location = var.region
  service  = google_cloudfunctions2_function.function[each.key].name
  role     = "roles/run.invoker"
  member   = google_service_account.push.member
}

# One for each cluster and function, since a nack slows a whole subscription.
resource "google_pubsub_subscription" "route" {
  for_each = local.routes

  project              = var.project
  name                 = each.value.id
  topic                = google_pubsub_topic.cluster[each.value.cluster].id
  filter               = "attributes.function = \"${each.value.function}\""
  ack_deadline_seconds = local.timeout_seconds + 10

  push_config {
    # The run.app address: internal ingress refuses the cloudfunctions.net one. The path names the cluster.
    # It ends in a slash because Cloud Run reserves some paths that end in z, as a cluster named dmz would.
    push_endpoint = "${google_cloudfunctions2_function.function[each.value.function].service_config[0].uri}/clusters/${each.value.cluster}/"

    oidc_token {
      service_account_email = google_service_account.push.email
      audience              = google_cloudfunctions2_function.function[each.value.function].service_config[0].uri
    }
  }

  retry_policy {
    minimum_backoff = "1s"
    maximum_backoff = "60s"
  }

  dead_letter_policy {
    dead_letter_topic     = google_pubsub_topic.dead_letters.id
    max_delivery_attempts = 20
  }

  expiration_policy {
    ttl = ""
  }

  depends_on = [google_cloud_run_service_iam_member.push, google_service_account_iam_member.push_tokens]
}

resource "google_pubsub_topic" "dead_letters" {
  project = var.project
  # No cluster's name has an underscore.
  name = "${var.name}_dead_letters"

  depends_on = [google_project_service.api]
}

# They need no replay, since the sweep redoes their work. They are kept a day, for the alert and for the curious.
resource "google_pubsub_subscription" "dead_letters" {
  project                    = var.project
  name                       = google_pubsub_topic.dead_letters.name
  topic                      = google_pubsub_topic.dead_letters.id
  message_retention_duration = "86400s"

  expiration_policy {
    ttl = ""
  }
}

resource "google_pubsub_topic_iam_member" "dead_letters" {
  project = var.project
  topic   = google_pubsub_topic.dead_letters.name
  role    = "roles/pubsub.publisher"
  member  = local.pubsub_agent

  depends_on = [google_workload_identity_service_agent.pubsub]
}

resource "google_pubsub_subscription_iam_member" "dead_letters" {
  for_each = local.routes

  project      = var.project
  subscription = google_pubsub_subscription.route[each.key].name
  role         = "roles/pubsub.subscriber"
  member       = local.pubsub_agent
}

locals {
  # A hash picks each sweep's minute, so that a fleet's sweeps are spread out and adding a cluster moves no other.
  sweep_offsets = {
    for key, route in local.routes : key => parseint(substr(sha256(route.id), 0, 6), 16) % local.functions[route.function].sweep_minutes
  }
}

# These count against a regional quota of 1,000 to 5,000 jobs. The check "scheduler_quota" in inputs/ warns of it.
resource "google_cloud_scheduler_job" "sweep" {
  for_each = local.routes

  project   = var.project
  region    = var.region
  name      = each.value.id
  schedule  = local.functions[each.value.function].sweep_minutes == 1 ? "* * * * *" : "${local.sweep_offsets[each.key]}-59/${local.functions[each.value.function].sweep_minutes} * * * *"
  time_zone = "Etc/UTC"

  pubsub_target {
    topic_name = google_pubsub_topic.cluster[each.value.cluster].id
    attributes = { function = each.value.function }
    data       = base64encode(jsonencode({ version = 1, kind = "Sweep", name = "all" }))
  }
}
