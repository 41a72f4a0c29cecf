# Gives the module's structured variables their types, and refuses what ipledger would refuse. Each problem names its key.

terraform {
  required_version = ">= 1.9"
}

locals {
  # By function and key: what ipledger's config accepts there.
  patterns = { for name, function in jsondecode(file("${path.module}/../functions.json")) : name => function.patterns }
  name     = "^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$"

  # Each function that is switched on in a cluster.
  enabled = flatten([for name, cluster in var.clusters : [
    for function, settings in cluster.functions : {
      cluster  = name
      function = function
      path     = "clusters.${name}.functions.${function}"
    } if settings != null
  ]])
  networks = flatten([for name, cluster in var.clusters : [
    for i, network in try(cluster.functions["machine-ip"].networks, []) :
    merge(network, { cluster = name, index = i, path = "clusters.${name}.functions.machine-ip.networks[${i}]" })
  ]])

  # For each object: the keys that were written, and those that its type has.
  written = var.as_written.clusters
  objects = concat(
    [for name in ["vpc", "alerts"] : { path = name, written = keys(var.as_written[name]), known = name == "vpc" ? keys(var.vpc) : keys(var.alerts) } if var.as_written[name] != null],
    [for space, entry in var.netbox : { path = "netbox.${space}", written = keys(var.as_written.netbox[space]), known = keys(entry) }],
    [for name, cluster in var.clusters : { path = "clusters.${name}", written = keys(local.written[name]), known = keys(cluster) }],
    [for name, cluster in var.clusters : { path = "clusters.${name}.functions", written = keys(local.written[name].functions), known = keys(cluster.functions) }],
    [for each in local.enabled : { path = each.path, written = keys(local.written[each.cluster].functions[each.function]), known = keys(var.clusters[each.cluster].functions[each.function]) }],
    [for each in local.networks : { path = each.path, written = keys(local.written[each.cluster].functions["machine-ip"].networks[each.index]), known = ["cidr", "dnsServers", "gateway"] }],
  )

  # GKE gives a Kubernetes service account the same identity in all the clusters of a project.
  by_gke_identity = {
    for name, cluster in var.clusters : "${coalesce(cluster.project, var.project)} ${cluster.namespace}" => name...
    if cluster.gke_endpoint != null && cluster.issuer_uri == null
  }
  sharing_identity = [for names in values(local.by_gke_identity) : names if length(names) > 1]

  independent_pools = {
    for name, cluster in var.clusters : coalesce(cluster.space, name) => cluster.functions["claim-binding"].independentPools == true...
    if cluster.functions["claim-binding"] != null
  }

  spaces = flatten([for name, cluster in var.clusters : [coalesce(cluster.space, name), cluster.allowed_spaces]])

  problems = compact(flatten([
    length(var.clusters) > 0 ? "" : "clusters: names no cluster",
    [for each in local.objects : [
      for key in setsubtract(each.written, each.known) : "${each.path}: unknown key \"${key}\"; expected one of: ${join(", ", each.known)}"
    ]],
    [for name, cluster in var.clusters : [
      can(regex(local.name, name)) ? "" : "clusters.${name}: its name must be up to 63 lower-case letters, digits, dots and dashes",
      [for space in compact(concat([cluster.space], cluster.allowed_spaces)) :
        "clusters.${name}: the space \"${space}\" must be up to 63 lower-case letters, digits, dots and dashes" if !can(regex(local.name, space))
      ],
      cluster.gke_endpoint != null || cluster.issuer_uri != null ? "" : "clusters.${name}.issuer_uri: is required. `ipledger cluster entry` prints it",
      can(regex("^[-a-z0-9.]+\\.gke\\.goog$", coalesce(cluster.gke_endpoint, "none.gke.goog"))) ? "" : "clusters.${name}.gke_endpoint: must be the control plane's DNS name, which ends in .gke.goog: no https://, and not its IP address",
      can(regex("^[-a-z0-9]{4,32}$", coalesce(cluster.identity_pool, "none"))) ? "" : "clusters.${name}.identity_pool: must be 4 to 32 lower-case letters, digits and dashes",
      anytrue([for settings in values(cluster.functions) : settings != null]) ? "" : "clusters.${name}.functions: names no function",
      try(length(cluster.functions["machine-ip"].networks), 1) > 0 ? "" : "clusters.${name}.functions.machine-ip.networks: names no network",
      try(length(cluster.functions["egress-ovn"].ranges), 1) > 0 ? "" : "clusters.${name}.functions.egress-ovn.ranges: names no range",
      [for range in try(cluster.functions["egress-ovn"].ranges, []) : "clusters.${name}.functions.egress-ovn.ranges: \"${range}\" is neither a CIDR nor FIRST-LAST"
        if !can(cidrhost(range, 0)) && !(length(split("-", range)) <= 2 && alltrue([for address in split("-", range) : can(cidrhost("${trimspace(address)}/0", 0))]))
      ],
    ]],
    [for each in local.enabled : [for key, pattern in local.patterns[each.function] : [
      for value in compact(flatten([try(tolist(var.clusters[each.cluster].functions[each.function][key]), [var.clusters[each.cluster].functions[each.function][key]])])) :
      "${each.path}.${key}: \"${value}\" does not match ${pattern}" if !can(regex(pattern, value))
    ] if var.clusters[each.cluster].functions[each.function][key] != null]],
    [for each in local.networks : [
      can(cidrhost(each.cidr, 0)) ? "" : "${each.path}.cidr: must be a CIDR such as 10.0.0.0/24",
      [for address in concat([each.gateway], each.dnsServers) : "${each.path}: \"${address}\" is not an address" if !can(cidrhost("${address}/0", 0))],
    ]],
    [for each in local.on_aws : (
      var.clusters[each.cluster].outbound_only == (var.clusters[each.cluster].functions[each.function].roleArn == null) ? "" :
      var.clusters[each.cluster].outbound_only ? "${each.path}.roleArn: leave it out with outbound_only, where the pod uses the AWS SDK's usual chain" :
      "${each.path}.roleArn: is required on AWS, since a function has no other credentials there"
    )],
    [for space, settings in local.independent_pools : "independentPools: must be the same for all the clusters of space ${space}" if length(distinct(settings)) > 1],
    [for names in local.sharing_identity :
      "clusters ${join(", ", names)}: they share one Google identity, so outbound_only would open the ledger to all of them. Give each its issuer_uri, which `ipledger cluster entry` prints"
      if length(distinct([for name in names : var.clusters[name].outbound_only])) > 1
    ],
    [for space, entry in var.netbox : [
      contains(local.spaces, space) ? "" : "netbox.${space}: no cluster is in that space",
      can(regex("^https?://[^/@?#\\s]+(/[^?#\\s]*)?$", entry.url)) ? "" : "netbox.${space}.url: must be NetBox's address, such as https://netbox.example.com, with no password or query",
      length(entry.prefixes) > 0 ? "" : "netbox.${space}.prefixes: names no prefix",
      [for prefix in entry.prefixes : "netbox.${space}.prefixes: \"${prefix}\" is not a CIDR without host bits"
        if !try(cidrhost(prefix, 0) == cidrhost("${split("/", prefix)[0]}/${strcontains(prefix, ":") ? 128 : 32}", 0), false)
      ],
      can(regex("^[1-9]\\d*$", coalesce(entry.vrfId, 1))) ? "" : "netbox.${space}.vrfId: must be the VRF's id. Leave it out for the global table",
      [for tag in [entry.tag, entry.poolTag] : "netbox.${space}: a tag must be a slug of letters, digits, dashes and underscores" if tag != null && !can(regex("^[-\\w]{1,100}$", tag))],
      coalesce(entry.tag, "ipledger") != coalesce(entry.poolTag, "ipledger-pool") ? "" : "netbox.${space}: tag and poolTag must differ",
      entry.caCertificate == null || can(regex("-----BEGIN CERTIFICATE-----", entry.caCertificate)) ? "" : "netbox.${space}.caCertificate: must be a certificate as PEM text",
    ]],
    try((var.vpc.subnetwork == null) != (var.vpc.connector == null), true) ? "" : "vpc: set subnetwork or connector, and not both",
    var.alerts.pool_full_percent > 1 && var.alerts.pool_full_percent <= 100 ? "" : "alerts.pool_full_percent: must be a percentage, such as 90",
  ]))

  # node-pod-cidr serves two clouds, and only its keys and these signs tell which. `ipledger verify` finds the cases that they miss.
  on_aws = [
    for each in local.enabled : each if each.function == "egress-ip" || (each.function == "node-pod-cidr" && try(var.clusters[each.cluster].functions["node-pod-cidr"].gceInterface == null, false) && anytrue([
      try(var.clusters[each.cluster].functions["node-pod-cidr"].region != null, false),
      try(var.clusters[each.cluster].functions["node-pod-cidr"].audience != null, false),
      var.clusters[each.cluster].functions["egress-ip"] != null,
      can(regex("\\.amazonaws\\.com", var.clusters[each.cluster].issuer_uri)),
    ]))
  ]
}

check "identity" {
  assert {
    condition     = length(local.sharing_identity) == 0
    error_message = "These clusters share one Google identity, so each can publish as the others: ${join(", ", flatten(local.sharing_identity))}. Give each its issuer_uri, which `ipledger cluster entry` prints."
  }
}

locals {
  # Each function of each cluster that the cloud serves has a job for its sweeps, and so has each NetBox.
  scheduler_jobs = length([for each in local.enabled : each if !var.clusters[each.cluster].outbound_only]) + length(var.netbox)
}

check "scheduler_quota" {
  assert {
    condition     = local.scheduler_jobs <= 1000
    error_message = "This fleet needs ${local.scheduler_jobs} Cloud Scheduler jobs. A project's default quota may be as low as 1,000 in a region, and can be raised to 5,000: check it before you apply."
  }
}
