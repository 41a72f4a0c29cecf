locals {
  # Each function's sweep period, and whether it uses the ledger. The file is generated from functions/registry.ts.
  functions = jsondecode(file("${path.module}/functions.json"))

  clusters = {
    for name, cluster in var.clusters : name => merge(cluster, {
      project  = coalesce(cluster.project, var.project)
      on_gke   = cluster.gke_endpoint != null
      enabled  = [for function, settings in cluster.functions : function if settings != null]
      by_token = cluster.gke_endpoint == null && !cluster.outbound_only
    })
  }
  # An outbound-only cluster runs the functions itself, and shares only the ledger.
  pushed = { for name, cluster in local.clusters : name => cluster if !cluster.outbound_only }

  routes = merge([
    for name, cluster in local.pushed : { for function in cluster.enabled : "${name}-${function}" => { cluster = name, function = function } }
  ]...)
  deployed = { for name, function in local.functions : name => function if contains([for route in local.routes : route.function], name) }

  database = coalesce(var.firestore_database, var.name)

  # Built from names, not from resources' attributes, so that a plan shows it whole.
  cluster_config = {
    for name, cluster in local.clusters : name => merge({
      name          = name
      space         = coalesce(cluster.space, name)
      allowedSpaces = cluster.allowed_spaces
      topic         = "projects/${var.project}/topics/${var.name}-${name}"
      functions = {
        for function in cluster.enabled : function => { for key, value in cluster.functions[function] : key => value if value != null }
      }
    }, { for key in ["joining"] : key => true if cluster.joining })
  }
  config = {
    ledger   = { firestore = { project = var.project, database = local.database }, historyDays = var.history_days }
    clusters = values(local.cluster_config)
  }
}

resource "google_project_service" "api" {
  for_each = toset(concat(
    [
      "artifactregistry", "cloudbuild", "cloudfunctions", "cloudresourcemanager", "cloudscheduler", "firestore", "iam",
      "iamcredentials", "logging", "monitoring", "pubsub", "run", "secretmanager", "storage", "sts",
    ],
    var.vpc != null || contains(keys(local.deployed), "node-pod-cidr") ? ["compute"] : [],
    anytrue([for cluster in local.clusters : cluster.on_gke]) ? ["container"] : [],
  ))

  project            = var.project
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

data "google_project" "this" {
  project_id = var.project
  depends_on = [google_project_service.api]
}
