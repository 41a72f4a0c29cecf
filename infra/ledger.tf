resource "google_firestore_database" "ledger" {
  project                           = var.project
  name                              = var.name
  location_id                       = coalesce(var.firestore_location, var.region)
  type                              = "FIRESTORE_NATIVE"
  concurrency_mode                  = "OPTIMISTIC"
  point_in_time_recovery_enablement = "POINT_IN_TIME_RECOVERY_ENABLED"
  delete_protection_state           = var.protect_ledger ? "DELETE_PROTECTION_ENABLED" : "DELETE_PROTECTION_DISABLED"
  deletion_policy                   = var.protect_ledger ? "ABANDON" : "DELETE"

  depends_on = [google_project_service.api]
}

locals {
  # A restored database needs its backups and its TTL set again, so they follow the one in use.
  database_in_use = coalesce(var.firestore_database, google_firestore_database.ledger.name)
}

resource "google_firestore_backup_schedule" "daily" {
  project   = var.project
  database  = local.database_in_use
  retention = "${14 * 7 * 86400}s" # the most that Firestore allows

  daily_recurrence {}
}

# No query looks inside a body, and indexing is most of a write's latency.
resource "google_firestore_field" "body" {
  for_each = toset(["meta", "spaces", "owners", "history", "reports", "commands"])

  project    = var.project
  database   = local.database_in_use
  collection = each.key
  field      = "body"

  index_config {}
}

# The one query is array-contains-any on tags, in order of id. It needs this index, and no composite one.
resource "google_firestore_field" "tags" {
  for_each = toset(["owners", "history", "reports"])

  project    = var.project
  database   = local.database_in_use
  collection = each.key
  field      = "tags"

  index_config {
    indexes {
      array_config = "CONTAINS"
      query_scope  = "COLLECTION"
    }
  }
}

# Not indexed: an index on a timestamp would cap the collection at 500 writes a second.
resource "google_firestore_field" "expiry" {
  for_each = toset(["owners", "history", "reports", "commands"])

  project    = var.project
  database   = local.database_in_use
  collection = each.key
  field      = "expiresAt"

  ttl_config {}
  index_config {}
}

resource "google_project_iam_member" "ledger" {
  for_each = merge(
    { for name, function in local.deployed : "function/${name}" => google_service_account.function[name].member if function.ledger },
    { for name, cluster in local.clusters : "cluster/${name}" => local.pod_principal[name] if cluster.outbound_only },
  )

  project = var.project
  role    = "roles/datastore.user"
  member  = each.value

  condition {
    title      = "Only the ledger"
    expression = "resource.name == \"projects/${var.project}/databases/${local.database}\""
  }
}
