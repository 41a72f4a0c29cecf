variable "project" {
  description = "The Google Cloud project to deploy into."
  type        = string
}

variable "region" {
  description = "The region of the functions and, unless firestore_location is set, of the ledger."
  type        = string
}

variable "name" {
  description = "The prefix of every resource's name, and the name of the Firestore database."
  type        = string
  default     = "ipledger"

  validation {
    # A service account's id has 30 characters, and the longest function's name takes 18 of them.
    condition     = can(regex("^[a-z][-a-z0-9]{2,10}[a-z0-9]$", var.name))
    error_message = "name must be 4 to 12 lower-case letters, digits and dashes."
  }
}

# The types of clusters, netbox, vpc and alerts are in inputs/variables.tf. A type here would drop a misspelt key without a word.
variable "clusters" {
  description = "The fleet, by cluster name. `functions` takes the keys of ipledger's config. See docs/deploy.md."
  type        = any
}

variable "netbox" {
  description = "By space: the NetBox to sync it with, with the keys of ipledger's config. See docs/netbox.md."
  type        = any
  default     = {}
  nullable    = false
}

variable "vpc" {
  description = "The way to API servers that have only private addresses: a subnetwork (/26 or larger) for Direct VPC egress, or a connector."
  type        = any
  default     = null
}

variable "firestore_location" {
  description = "The ledger's location, such as eur3. It cannot be changed later. A region commits faster than a multi-region."
  type        = string
  default     = null
}

variable "firestore_database" {
  description = "The id of another, existing database for the functions to use, such as one restored from a backup."
  type        = string
  default     = null
}

variable "protect_ledger" {
  description = "Whether the ledger's database refuses to be deleted."
  type        = bool
  default     = true
}

variable "history_days" {
  description = "For how many days the history keeps an ended allocation."
  type        = number
  default     = 396

  validation {
    condition     = var.history_days >= 31 && var.history_days <= 36500 && floor(var.history_days) == var.history_days
    error_message = "history_days must be a whole number from 31 to 36500."
  }
}

variable "log_level" {
  description = "The least severity that is logged. The alerts need info or debug."
  type        = string
  default     = "info"

  validation {
    condition     = contains(["debug", "info", "warning", "error"], var.log_level)
    error_message = "log_level must be debug, info, warning or error."
  }
}

variable "alerts" {
  description = "Where alerts go (ids of notification channels), when a pool is nearly full or a wait is long, and the URL of your copy of docs/runbook.md."
  type        = any
  default     = {}
  nullable    = false
}

variable "artefacts" {
  description = "The folder into which `npm run build` wrote the functions. Default: dist/functions beside this module."
  type        = string
  default     = null
}
