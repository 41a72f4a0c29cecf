locals {
  # A pod that runs the functions must know the other clusters of its spaces: it may issue nothing until they are imported.
  known_to_pod = {
    for name, cluster in local.clusters : name => !cluster.outbound_only ? [name] : [
      for other, peer in local.clusters : other
      if length(setintersection(concat([cluster.space], cluster.allowed_spaces), concat([peer.space], peer.allowed_spaces))) > 0
    ]
  }
  netbox_of_pod = {
    for name, cluster in local.clusters : name => [
      for space, entry in local.netbox_to_await : entry if cluster.outbound_only && contains(concat([cluster.space], cluster.allowed_spaces), space)
    ]
  }

  audiences = {
    for function in keys(local.deployed) : function => distinct([
      for route in local.routes : try(local.cluster_config[route.cluster].functions[function].audience, "ipledger") if route.function == function
    ])
  }
}

output "helm_values" {
  description = "By cluster: the values for `helm install`, as YAML."
  value = {
    for name, cluster in local.clusters : name => yamlencode({
      deployment = var.name
      cluster    = name
      mode       = cluster.outbound_only ? "run" : "forward"
      config = merge(
        local.config,
        { clusters = [for each in local.known_to_pod[name] : local.cluster_config[each]] },
        { for key in ["netbox"] : key => local.netbox_of_pod[name] if length(local.netbox_of_pod[name]) > 0 },
        { for key in ["logProject"] : key => var.project if contains(keys(local.sends_log), name) },
      )
      google = {
        audience = contains(keys(local.federated), name) ? "//iam.googleapis.com/${google_iam_workload_identity_pool_provider.cluster[name].name}" : ""
      }
      functions = {
        token = cluster.by_token
        # RBAC sees the numeric id when a token lacks the email scope.
        users = {
          for function in cluster.enabled :
          function => [google_service_account.function[function].email, google_service_account.function[function].unique_id]
          if cluster.on_gke && !cluster.outbound_only
        }
      }
    })
  }
}

output "config" {
  description = "The config for the `ipledger` command, as YAML. "
  value = yamlencode(merge(
    local.config,
    { clusters = [for name, cluster in local.cluster_config : merge(cluster, { context = coalesce(local.clusters[name].context, name) })] },
    { for key in ["netbox"] : key => values(local.netbox_config) if length(local.netbox) > 0 },
  ))
}

output "kubeconfig_secrets" {
  description = "By cluster outside GKE: the secret to which its kubeconfig must be added."
  value       = { for name, secret in google_secret_manager_secret.kubeconfig : name => secret.secret_id }
}

output "netbox_secrets" {
  description = "By space: the secret to which its NetBox token must be added."
  value       = { for space, id in local.netbox_secret : space => google_secret_manager_secret.netbox[id].secret_id }
}

output "aws_trust_policies" {
  description = "By function: the trust policy of the AWS role that it assumes, as JSON."
  value = {
    for name, account in google_service_account.function : name => jsonencode({
      Version = "2012-10-17"
      Statement = [{
        Effect    = "Allow"
        Action    = "sts:AssumeRoleWithWebIdentity"
        Principal = { Federated = "accounts.google.com" }
        # Any Google account can mint a token for any audience, so the subject is pinned too. `oaud` is the token's `aud`.
        Condition = { StringEquals = { "accounts.google.com:sub" = account.unique_id, "accounts.google.com:oaud" = try(one(local.audiences[name]), local.audiences[name]) } }
      }]
    }) if contains(["egress-ip", "node-pod-cidr"], name)
  }
}
