# A fleet with one file for each cluster, clusters/NAME.yaml, which `ipledger cluster entry NAME` writes.

terraform {
  required_version = ">= 1.9"
}

variable "project" {
  description = "The Google Cloud project to deploy into."
  type        = string
}

variable "region" {
  description = "The region of the functions and the ledger."
  type        = string
}

variable "name" {
  description = "The prefix of every resource's name."
  type        = string
  default     = "ipledger"
}

variable "firestore_database" {
  description = "An existing database to use as the ledger, such as a restored or a kept one."
  type        = string
  default     = null
}

variable "netbox" {
  description = "By space: the NetBox to sync it with."
  type        = any
  default     = {}
}

variable "vpc" {
  description = "The way to API servers that have only private addresses."
  type        = any
  default     = null
}

variable "alerts" {
  description = "Where alerts go, and when they fire."
  type        = any
  default     = {}
}

module "ipledger" {
  source             = "../.."
  project            = var.project
  region             = var.region
  name               = var.name
  firestore_database = var.firestore_database
  vpc                = var.vpc
  alerts             = var.alerts
  netbox             = var.netbox

  clusters = {
    for file in fileset("${path.module}/clusters", "*.yaml") :
    trimsuffix(file, ".yaml") => yamldecode(file("${path.module}/clusters/${file}"))
  }
}

output "helm_values" {
  description = "By cluster: the values for helm install."
  value       = module.ipledger.helm_values
}

output "config" {
  description = "The config for the ipledger command."
  value       = module.ipledger.config
}

output "kubeconfig_secrets" {
  description = "By cluster: the secret that takes its kubeconfig."
  value       = module.ipledger.kubeconfig_secrets
}

output "netbox_secrets" {
  description = "By space: the secret that takes its NetBox token."
  value       = module.ipledger.netbox_secrets
}

output "aws_trust_policies" {
  description = "By function: its role's trust policy."
  value       = module.ipledger.aws_trust_policies
}
