terraform {
  required_version = ">= 1.9"

  required_providers {
    google = {
      # In full, so that OpenTofu and Terraform use the same build. 7.33 is the oldest that the tests have run.
      source  = "registry.terraform.io/hashicorp/google"
      version = ">= 7.33, < 8"
    }
  }
}
