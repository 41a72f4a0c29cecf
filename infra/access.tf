# From a cluster to Google: Workload Identity Federation, with a pool for each cluster, since subjects are per pool.
# A GKE cluster without an issuer_uri uses the pool that GKE gives all the clusters of its project.

locals {
  federated = { for name, cluster in local.clusters : name => cluster if !cluster.on_gke || cluster.issuer_uri != null }

  pod_principal = merge(
    {
      for name, cluster in local.clusters :
      name => "serviceAccount:${cluster.project}.svc.id.goog[${cluster.namespace}/ipledger]" if !contains(keys(local.federated), name)
    },
    {
      for name, cluster in local.federated :
      name => "principal://iam.googleapis.com/${google_iam_workload_identity_pool.cluster[name].name}/subject/system:serviceaccount:${cluster.namespace}:ipledger"
    },
  )
}

resource "google_iam_workload_identity_pool" "cluster" {
  for_each = local.federated

  project                   = var.project
  workload_identity_pool_id = coalesce(each.value.identity_pool, each.value.id)

  depends_on = [google_project_service.api]
}

resource "google_iam_workload_identity_pool_provider" "cluster" {
  for_each = local.federated

  project                            = var.project
  workload_identity_pool_id          = google_iam_workload_identity_pool.cluster[each.key].workload_identity_pool_id
  workload_identity_pool_provider_id = "kubernetes"
  attribute_mapping                  = { "google.subject" = "assertion.sub" }
  attribute_condition                = "assertion.sub == \"system:serviceaccount:${each.value.namespace}:ipledger\""

  oidc {
    issuer_uri = each.value.issuer_uri
    jwks_json  = each.value.jwks_json
  }
}

resource "google_pubsub_topic_iam_member" "forwarder" {
  for_each = local.pushed

  project = var.project
  topic   = google_pubsub_topic.cluster[each.key].name
  role    = "roles/pubsub.publisher"
  member  = local.pod_principal[each.key]
}

# Where this project does not collect a pod's output, the pod sends its log itself.
resource "google_project_iam_member" "pod_logs" {
  for_each = local.sends_log

  project = var.project
  role    = "roles/logging.logWriter"
  member  = local.pod_principal[each.key]
}

# From a function to an API server: GKE's DNS endpoint, or a kubeconfig that Terraform never sees.

locals {
  sends_log    = { for name, cluster in local.clusters : name => cluster if !cluster.on_gke || cluster.project != var.project }
  token_routes = { for key, route in local.routes : key => route if local.clusters[route.cluster].by_token }
  gke_grants   = toset([for route in local.routes : "${local.clusters[route.cluster].project} ${route.function}" if local.clusters[route.cluster].on_gke])
}

# For container.clusters.connect. What a function may then do is up to the chart's RBAC.
resource "google_project_iam_member" "gke" {
  for_each = local.gke_grants

  project = split(" ", each.key)[0]
  role    = "roles/container.clusterViewer"
  member  = google_service_account.function[split(" ", each.key)[1]].member
}

# It has no version until the operator adds one. Terraform would put a version of its own back as the latest.
resource "google_secret_manager_secret" "kubeconfig" {
  for_each = { for name, cluster in local.clusters : name => cluster if cluster.by_token }

  project   = var.project
  secret_id = "${each.value.id}-kubeconfig"

  replication {
    auto {}
  }

  depends_on = [google_project_service.api]
}

resource "google_secret_manager_secret_iam_member" "kubeconfig" {
  for_each = local.token_routes

  project   = var.project
  secret_id = google_secret_manager_secret.kubeconfig[each.value.cluster].secret_id
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.function[each.value.function].member
}

# From node-pod-cidr to Compute Engine.

locals {
  gce_readers = merge(
    {
      for project in distinct([for cluster in local.pushed : cluster.project if contains(local.on_gce, cluster)]) :
      "project/${project}" => { project = project, member = google_service_account.function["node-pod-cidr"].member }
    },
    {
      for name, cluster in local.clusters :
      "cluster/${name}" => { project = cluster.project, member = local.pod_principal[name] } if cluster.outbound_only && contains(local.on_gce, cluster)
    },
  )
  on_gce = [for cluster in local.clusters : cluster if contains(cluster.enabled, "node-pod-cidr") && try(cluster.functions["node-pod-cidr"].roleArn, null) == null]
}

resource "google_project_iam_custom_role" "read_instances" {
  for_each = toset([for cluster in local.on_gce : cluster.project])

  project     = each.key
  role_id     = "${replace(var.name, "-", "_")}_read_instances"
  title       = "ipledger: read VM instances"
  permissions = ["compute.instances.get"]

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "read_instances" {
  for_each = local.gce_readers

  project = each.value.project
  role    = google_project_iam_custom_role.read_instances[each.value.project].name
  member  = each.value.member
}
