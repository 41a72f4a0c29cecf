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

variable "clusters" {
  description = "The fleet, by cluster name. `functions` takes the keys of ipledger's config. See docs/deploy.md."
  type = map(object({
    space          = optional(string)
    allowed_spaces = optional(list(string), [])
    joining        = optional(bool, false)
    namespace      = optional(string, "ipledger")
    project        = optional(string)

    gke_endpoint  = optional(string)
    issuer_uri    = optional(string)
    jwks_json     = optional(string)
    outbound_only = optional(bool, false)

    functions = object({
      claim-binding = optional(object({
        poolKinds        = optional(list(string))
        watchFilter      = optional(string)
        independentPools = optional(bool)
      }))
      machine-ip = optional(object({
        networks         = list(object({ cidr = string, gateway = string, dnsServers = optional(list(string), []) }))
        issueSubnetEdges = optional(bool)
      }))
      node-pod-cidr = optional(object({
        gceEndpoint  = optional(string)
        gceInterface = optional(string)
        region       = optional(string)
        roleArn      = optional(string)
      }))
      prefix-allocation = optional(object({}))
      egress-ip = optional(object({
        clusterName          = string
        region               = string
        notReadyGraceSeconds = optional(number)
        workerTags           = optional(map(string))
        ec2Writes            = optional(bool)
        roleArn              = optional(string)
      }))
    })
  }))

  validation {
    # A workload identity pool's id has 32 characters, and begins with `name`.
    condition     = length(var.clusters) > 0 && alltrue([for name in keys(var.clusters) : can(regex("^[a-z0-9]([-a-z0-9]{0,17}[a-z0-9])?$", name))])
    error_message = "Name at least one cluster, each with up to 19 lower-case letters, digits and dashes."
  }

  validation {
    condition = alltrue(flatten([for cluster in values(var.clusters) : [
      for space in compact(concat([cluster.space], cluster.allowed_spaces)) : can(regex("^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$", space))
    ]]))
    error_message = "A space's name is up to 63 lower-case letters, digits, dots and dashes."
  }

  validation {
    condition = alltrue([
      for settings in values({
        for name, cluster in var.clusters : coalesce(cluster.space, name) => cluster.functions["claim-binding"].independentPools == true...
        if cluster.functions["claim-binding"] != null
      }) : length(distinct(settings)) == 1
    ])
    error_message = "independentPools must be the same for all the clusters of a space."
  }

  validation {
    condition     = alltrue([for cluster in values(var.clusters) : (cluster.gke_endpoint == null) != (cluster.issuer_uri == null)])
    error_message = "Give each cluster either gke_endpoint (on GKE) or issuer_uri (anywhere else)."
  }

  validation {
    condition     = alltrue([for cluster in values(var.clusters) : can(regex("^[-a-z0-9.]+\\.gke\\.goog$", coalesce(cluster.gke_endpoint, "none.gke.goog")))])
    error_message = "gke_endpoint is the control plane's DNS name, which ends in .gke.goog: no https://, and not its IP address."
  }

  validation {
    condition     = alltrue([for cluster in values(var.clusters) : anytrue([for settings in values(cluster.functions) : settings != null])])
    error_message = "Each cluster needs one of claim-binding, machine-ip, node-pod-cidr, prefix-allocation and egress-ip. Terraform drops a misspelt name without a word."
  }

  validation {
    condition = alltrue(flatten([for cluster in values(var.clusters) : [
      for network in try(cluster.functions["machine-ip"].networks, []) :
      can(cidrhost(network.cidr, 0)) && alltrue([for address in concat([network.gateway], network.dnsServers) : can(cidrhost("${address}/0", 0))])
    ]]))
    error_message = "A machine-ip network needs a cidr such as 10.0.0.0/24, and bare addresses as gateway and dnsServers."
  }

  validation {
    condition = alltrue([
      for cluster in values(var.clusters) :
      cluster.functions["egress-ip"] == null || cluster.outbound_only != can(regex("^arn:aws", cluster.functions["egress-ip"].roleArn))
    ])
    error_message = "egress-ip needs a roleArn, since a function has no other AWS credentials. With outbound_only leave it out: the pod uses the AWS SDK's usual chain."
  }
}

variable "vpc" {
  description = "The way to API servers that have only private addresses: a subnetwork (/26 or larger) for Direct VPC egress, or a connector."
  type = object({
    network     = optional(string)
    subnetwork  = optional(string)
    connector   = optional(string)
    all_traffic = optional(bool, false)
  })
  default = null

  validation {
    condition     = var.vpc == null || try((var.vpc.subnetwork == null) != (var.vpc.connector == null), false)
    error_message = "Set vpc.subnetwork or vpc.connector, and not both."
  }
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
  description = "How long a finished tenure is kept."
  type        = number
  default     = 396

  validation {
    condition     = var.history_days >= 31 && var.history_days <= 36500 && floor(var.history_days) == var.history_days
    error_message = "history_days must be a whole number from 31 to 36500."
  }
}

variable "alerts" {
  description = "Where alerts go (ids of notification channels), when a pool is nearly full or a wait is long, and the URL of your copy of docs/runbook.md."
  type = object({
    channels          = optional(list(string), [])
    pool_full_percent = optional(number, 90)
    long_wait_seconds = optional(number, 600)
    runbook_url       = optional(string, "docs/runbook.md")
  })
  default = {}

  validation {
    condition     = var.alerts.pool_full_percent > 1 && var.alerts.pool_full_percent <= 100
    error_message = "alerts.pool_full_percent is a percentage, such as 90."
  }
}

variable "artefacts" {
  description = "The folder into which `npm run build` wrote the functions. Default: dist/functions beside this module."
  type        = string
  default     = null
}
