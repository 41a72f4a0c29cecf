locals {
  # Each function's sweep period, whether it uses the ledger, and whether it is on by default. The file is generated from functions/registry.ts.
  functions  = jsondecode(file("${path.module}/functions.json"))
  by_default = [for name, function in local.functions : name if try(function.isOnByDefault, false)]

  # `false` switches off a function that is on by default. No one type could take both that and the function's settings.
  switched_off = {
    for name, cluster in var.clusters : name => [for function in local.by_default : function if try(tobool(cluster.functions[function]) == false, false)]
  }
  with_defaults = {
    for name, cluster in var.clusters : name => try(merge(cluster, {
      functions = merge(
        { for function, settings in cluster.functions : function => settings if !contains(local.by_default, function) || !can(tobool(settings)) },
        { for function in setsubtract(local.by_default, local.switched_off[name]) : function => {} if can(tobool(try(cluster.functions[function], null))) && anytrue([
          for other, settings in cluster.functions : settings != null && try(local.functions[other].holds == local.functions[function].holds, false)
        ]) },
      )
    }), cluster)
  }

  # A Machine network may be written as the original's flag, CIDR,GATEWAY,DNS..., which no one type could take as well.
  as_written = {
    for name, cluster in local.with_defaults : name => try(merge(cluster, {
      functions = merge(cluster.functions, {
        machine-ip = merge(cluster.functions["machine-ip"], {
          networks = [for network in cluster.functions["machine-ip"].networks : try({
            cidr       = trimspace(split(",", network)[0])
            gateway    = trimspace(concat(split(",", network), [""])[1])
            dnsServers = compact([for i, part in split(",", network) : trimspace(part) if i > 1])
          }, network)]
        })
      })
    }), cluster)
  }
}

module "inputs" {
  source     = "./inputs"
  project    = var.project
  clusters   = local.as_written
  vpc        = var.vpc
  alerts     = var.alerts
  netbox     = var.netbox
  as_written = { clusters = local.as_written, vpc = var.vpc, alerts = var.alerts, netbox = var.netbox }
}

locals {
  vpc      = module.inputs.checked.vpc
  alerting = module.inputs.checked.alerts

  clusters = {
    for name, cluster in module.inputs.checked.clusters : name => merge(cluster, {
      project  = coalesce(cluster.project, var.project)
      space    = coalesce(cluster.space, name)
      on_gke   = cluster.gke_endpoint != null
      enabled  = [for function, settings in cluster.functions : function if settings != null]
      by_token = cluster.gke_endpoint == null && !cluster.outbound_only
      # What its resources are named after. An identity pool's id has 32 characters, no dots, and begins with `name`.
      id = "${var.name}-${can(regex("^[-a-z0-9]{1,19}$", name)) ? name : "${substr(replace(name, ".", "-"), 0, 12)}-${substr(sha256(name), 0, 6)}"}"
    })
  }
  # An outbound-only cluster runs the functions itself, and shares only the ledger.
  pushed = { for name, cluster in local.clusters : name => cluster if !cluster.outbound_only }

  routes = merge([
    for name, cluster in local.pushed : {
      for function in cluster.enabled : "${name}-${function}" => { cluster = name, function = function, id = "${cluster.id}-${function}" }
    }
  ]...)
  deployed = merge(
    { for name, function in local.functions : name => function if contains([for route in local.routes : route.function], name) },
    { for name in ["netbox"] : name => { ledger = true } if length(local.netbox) > 0 },
  )

  database = coalesce(var.firestore_database, var.name)

  # Built from names, not from resources' attributes, so that a plan shows it whole.
  cluster_config = {
    for name, cluster in local.clusters : name => merge({
      name          = name
      space         = cluster.space
      allowedSpaces = cluster.allowed_spaces
      topic         = "projects/${var.project}/topics/${cluster.id}"
      functions = merge(
        { for function in cluster.enabled : function => { for key, value in cluster.functions[function] : key => value if value != null } },
        { for function in local.switched_off[name] : function => false },
      )
    }, { for key in ["joining"] : key => true if cluster.joining })
  }
  # All of the config but its clusters and NetBox entries.
  config = {
    ledger   = { firestore = { project = var.project, database = local.database }, historyDays = var.history_days }
    logLevel = var.log_level
  }
}

resource "google_project_service" "api" {
  for_each = toset(concat(
    [
      "artifactregistry", "cloudbuild", "cloudfunctions", "cloudresourcemanager", "cloudscheduler", "firestore", "iam",
      "iamcredentials", "logging", "monitoring", "pubsub", "run", "secretmanager", "storage", "sts", "workloadidentity",
    ],
    local.vpc != null || contains(keys(local.deployed), "node-pod-cidr") ? ["compute"] : [],
    anytrue([for cluster in local.clusters : cluster.on_gke]) ? ["container"] : [],
  ))

  project            = var.project
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

# It must not depend on the APIs above. Enabling one more would make the project's number unknown in that plan, and
# every grant that names the number would be destroyed and made again.
data "google_project" "this" {
  project_id = var.project
}
