output "checked" {
  description = "The variables, with their types and defaults."
  value       = { clusters = var.clusters, vpc = var.vpc, alerts = var.alerts, netbox = var.netbox }

  precondition {
    condition     = length(local.problems) == 0
    error_message = join("\n", local.problems)
  }
}
