# Gives a VM its address, prefix length and gateway. It needs only a kubeconfig, and no access to the ledger.

terraform {
  required_version = ">= 1.5"
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes", version = ">= 2.30, < 4" }
  }
}

variable "name" {
  description = "The VM's name, which its NetworkClaim gets too."
  type        = string
}

variable "namespace" {
  description = "The namespace of the NetworkClaim."
  type        = string
  default     = "default"
}

variable "pool" {
  description = "The pool that the address comes from."
  type        = object({ kind = optional(string, "InClusterIPPool"), name = string })
}

resource "kubernetes_manifest" "claim" {
  manifest = {
    apiVersion = "ipledger.io/v1alpha1"
    kind       = "NetworkClaim"
    metadata   = { name = var.name, namespace = var.namespace }
    spec       = { requests = [{ name = "ADDRESS", poolRef = var.pool }] }
  }

  wait {
    condition {
      type   = "Ready"
      status = "True"
    }
  }
}

# The manifest's own result has no status.
data "kubernetes_config_map_v1" "values" {
  metadata {
    name      = var.name
    namespace = var.namespace
  }
  depends_on = [kubernetes_manifest.claim]
}

output "address" {
  description = "Such as 10.30.0.19."
  value       = data.kubernetes_config_map_v1.values.data["ADDRESS"]
}

output "prefix_length" {
  description = "The prefix length of the address's subnet, such as 24."
  value       = tonumber(data.kubernetes_config_map_v1.values.data["ADDRESS_PREFIX"])
}

output "gateway" {
  description = "Null if the pool names none."
  value       = lookup(data.kubernetes_config_map_v1.values.data, "ADDRESS_GATEWAY", null)
}
