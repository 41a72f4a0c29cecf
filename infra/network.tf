# The functions' way into a VPC. In a Shared VPC, the network belongs to a host project, where Google's agents need grants.

locals {
  host   = try(local.vpc.host_project, null)
  egress = try(local.vpc.all_traffic, false) ? "ALL_TRAFFIC" : "PRIVATE_RANGES_ONLY"

  # A bare name would mean a resource of this project.
  network    = try(local.host == null ? local.vpc.network : "projects/${local.host}/global/networks/${basename(local.vpc.network)}", null)
  subnetwork = try(local.host == null ? local.vpc.subnetwork : "projects/${local.host}/regions/${var.region}/subnetworks/${basename(local.vpc.subnetwork)}", null)
  connector  = try(local.host == null ? local.vpc.connector : "projects/${local.host}/locations/${var.region}/connectors/${basename(local.vpc.connector)}", null)

  # By the domain of an agent's address: its role in the host project.
  host_roles = local.host == null || length(local.deployed) == 0 ? {} : local.connector == null ? tomap({
    serverless-robot-prod = "roles/compute.networkViewer"
    }) : tomap({
    serverless-robot-prod = "roles/vpcaccess.user"
    gcf-admin-robot       = "roles/vpcaccess.user"
  })
}

resource "google_project_iam_member" "shared_vpc" {
  for_each = local.host_roles

  project = local.host
  role    = each.value
  member  = "serviceAccount:service-${data.google_project.this.number}@${each.key}.iam.gserviceaccount.com"

  depends_on = [google_cloudfunctions2_function.first]
}

resource "google_compute_subnetwork_iam_member" "shared_vpc" {
  for_each = { for agent, role in local.host_roles : agent => role if local.subnetwork != null }

  project    = local.host
  region     = var.region
  subnetwork = basename(local.subnetwork)
  role       = "roles/compute.networkUser"
  member     = google_project_iam_member.shared_vpc[each.key].member
}

check "shared_vpc" {
  assert {
    condition     = local.host != null || try(regex("^projects/([^/]+)/", coalesce(local.subnetwork, local.connector))[0] == var.project, true)
    error_message = "vpc names a network of another project. Set vpc.host_project to have the grants made there, unless you have made them yourself."
  }
}
