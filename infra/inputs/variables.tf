variable "clusters" {
  description = "The fleet, by cluster name."
  type = map(object({
    space          = optional(string)
    allowed_spaces = optional(list(string), [])
    joining        = optional(bool, false)
    namespace      = optional(string, "ipledger")
    project        = optional(string)
    context        = optional(string)

    gke_endpoint  = optional(string)
    issuer_uri    = optional(string)
    jwks_json     = optional(string)
    identity_pool = optional(string)
    outbound_only = optional(bool, false)

    functions = object({
      claim-binding = optional(object({
        poolKinds        = optional(list(string))
        watchFilter      = optional(string)
        independentPools = optional(bool)
        metal3           = optional(bool)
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
        audience     = optional(string)
      }))
      prefix-allocation = optional(object({}))
      egress-ip = optional(object({
        clusterName          = string
        region               = string
        notReadyGraceSeconds = optional(number)
        workerTags           = optional(map(string))
        ec2Writes            = optional(bool)
        roleArn              = optional(string)
        audience             = optional(string)
      }))
      egress-ovn = optional(object({
        ranges            = list(string)
        addressesPerRange = optional(number)
        graceSeconds      = optional(number)
      }))
      in-use = optional(object({}))
    })
  }))
}

variable "vpc" {
  description = "The way to API servers that have only private addresses."
  type = object({
    network      = optional(string)
    subnetwork   = optional(string)
    connector    = optional(string)
    host_project = optional(string)
    all_traffic  = optional(bool, false)
  })
}

variable "alerts" {
  description = "Where alerts go, and when they fire."
  type = object({
    channels          = optional(list(string), [])
    pool_full_percent = optional(number, 90)
    long_wait_seconds = optional(number, 600)
    runbook_url       = optional(string, "docs/runbook.md")
  })
}

variable "netbox" {
  description = "By space: its part of a NetBox."
  type = map(object({
    url           = string
    prefixes      = list(string)
    vrfId         = optional(number)
    mirror        = optional(bool)
    tag           = optional(string)
    poolTag       = optional(string)
    caCertificate = optional(string)
  }))
}

variable "as_written" {
  description = "The same four before their types were applied, and so with any keys that those do not have."
  type        = any
}

variable "project" {
  description = "The project of a cluster that names none."
  type        = string
}
