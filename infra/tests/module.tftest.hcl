mock_provider "google" {
  mock_data "google_project" {
    defaults = { number = "123456789012" }
  }
  mock_resource "google_service_account" {
    defaults = {
      name      = "projects/test-project/serviceAccounts/mocked@test-project.iam.gserviceaccount.com"
      email     = "mocked@test-project.iam.gserviceaccount.com"
      member    = "serviceAccount:mocked@test-project.iam.gserviceaccount.com"
      unique_id = "100000000000000000001"
    }
  }
  mock_resource "google_iam_workload_identity_pool" {
    defaults = { name = "projects/123456789012/locations/global/workloadIdentityPools/mock" }
  }
  mock_resource "google_iam_workload_identity_pool_provider" {
    defaults = { name = "projects/123456789012/locations/global/workloadIdentityPools/mock/providers/kubernetes" }
  }
  mock_resource "google_project_iam_custom_role" {
    defaults = { name = "projects/test-project/roles/mock" }
  }
}

variables {
  project = "test-project"
  region  = "europe-west1"
  clusters = {
    gke = {
      gke_endpoint = "gke-1.europe-west1.gke.goog"
      project      = "other-project"
      functions    = { claim-binding = {}, prefix-allocation = {}, node-pod-cidr = {} }
    }
    site = {
      space      = "dc1"
      issuer_uri = "https://site.example.com"
      functions = {
        claim-binding     = { poolKinds = ["IPPool"] }
        machine-ip        = { networks = [{ cidr = "10.0.0.0/24", gateway = "10.0.0.1" }] }
        node-pod-cidr     = { gceInterface = "nic0" }
        prefix-allocation = {}
        egress-ip         = { clusterName = "k", region = "eu-central-1", roleArn = "arn:aws:iam::111122223333:role/ipledger" }
        egress-ovn        = { ranges = ["10.0.1.240/28"] }
        in-use            = {}
      }
    }
    closed = {
      issuer_uri    = "https://closed.example.com"
      outbound_only = true
      functions     = { claim-binding = {} }
    }
  }
}

run "wiring" {
  assert {
    condition = alltrue([for f in google_cloudfunctions2_function.function :
      f.build_config[0].runtime == "nodejs24" && f.service_config[0].ingress_settings == "ALLOW_INTERNAL_ONLY" &&
      f.service_config[0].available_cpu == "1" && f.service_config[0].max_instance_request_concurrency == 250 && f.service_config[0].max_instance_count == 4
    ])
    error_message = "Every function is internal, on Node 24, and sized for group commit."
  }

  assert {
    condition     = alltrue([for name, f in google_cloudfunctions2_function.function : can(regex("^${name}-[0-9a-f]{16}.zip$", f.build_config[0].source[0].storage_source[0].object))])
    error_message = "Each function is built from its own artefact, named by its hash."
  }

  assert {
    condition     = keys(google_pubsub_topic.cluster) == ["gke", "site"] && length(google_pubsub_subscription.route) == 11 && keys(google_cloud_scheduler_job.sweep) == keys(google_pubsub_subscription.route)
    error_message = "Each pushed cluster has a topic, and a subscription and a sweep for each of its functions."
  }

  assert {
    condition     = google_pubsub_subscription.route["site-machine-ip"].filter == "attributes.function = \"machine-ip\"" && google_pubsub_subscription.route["site-machine-ip"].topic == google_pubsub_topic.cluster["site"].id
    error_message = "A subscription takes its own function's messages from its own cluster's topic."
  }

  assert {
    condition     = google_pubsub_subscription.route["site-machine-ip"].push_config[0].push_endpoint == "${google_cloudfunctions2_function.function["machine-ip"].service_config[0].uri}/clusters/site/"
    error_message = "The path of a push names the cluster."
  }

  assert {
    condition = alltrue([for key, s in google_pubsub_subscription.route :
      s.expiration_policy[0].ttl == "" && s.ack_deadline_seconds >= google_cloudfunctions2_function.function["claim-binding"].service_config[0].timeout_seconds &&
      startswith(s.push_config[0].push_endpoint, "${s.push_config[0].oidc_token[0].audience}/clusters/") &&
      s.dead_letter_policy[0].dead_letter_topic == google_pubsub_topic.dead_letters.id &&
      google_pubsub_subscription_iam_member.dead_letters[key].member == "serviceAccount:service-123456789012@gcp-sa-pubsub.iam.gserviceaccount.com"
    ])
    error_message = "Pushes are authenticated, never expire, outwait the function, and can be dead-lettered."
  }

  assert {
    condition     = google_firestore_database.ledger.delete_protection_state == "DELETE_PROTECTION_ENABLED" && google_firestore_database.ledger.point_in_time_recovery_enablement == "POINT_IN_TIME_RECOVERY_ENABLED"
    error_message = "The ledger is protected by default."
  }

  assert {
    condition     = keys(google_project_iam_member.ledger) == ["cluster/closed", "function/claim-binding", "function/egress-ip", "function/egress-ovn", "function/in-use", "function/machine-ip", "function/prefix-allocation"]
    error_message = "Only what allocates can reach the ledger."
  }

  assert {
    condition     = keys(google_secret_manager_secret.kubeconfig) == ["site"] && alltrue([for key in keys(google_secret_manager_secret_iam_member.kubeconfig) : startswith(key, "site-")])
    error_message = "Only a cluster's own functions can read its kubeconfig."
  }

  assert {
    condition     = [for cluster in jsondecode(local.function_config["egress-ip"]).clusters : try(cluster.kubeconfigSecret, "")] == ["", "", "projects/test-project/secrets/${google_secret_manager_secret.kubeconfig["site"].secret_id}"]
    error_message = "A function knows the kubeconfigs of its own clusters."
  }

  assert {
    condition     = google_pubsub_topic_iam_member.forwarder["gke"].member == "serviceAccount:other-project.svc.id.goog[ipledger/ipledger]" && endswith(google_pubsub_topic_iam_member.forwarder["site"].member, "/subject/system:serviceaccount:ipledger:ipledger")
    error_message = "A forwarder publishes as its own service account."
  }

  assert {
    condition     = alltrue([for grant in google_project_iam_member.gke : grant.project == "other-project"]) && keys(google_project_iam_member.read_instances) == ["project/other-project", "project/test-project"]
    error_message = "Grants on a cluster are made in that cluster's project."
  }

  assert {
    condition     = jsondecode(output.aws_trust_policies["egress-ip"]).Statement[0].Condition.StringEquals == { "accounts.google.com:sub" = "100000000000000000001", "accounts.google.com:oaud" = "ipledger" }
    error_message = "The trust policy pins the subject and the audience."
  }
}

run "in_use_by_default" {
  command = plan
  variables {
    clusters = {
      claims   = { issuer_uri = "https://a.example.com", functions = { claim-binding = {} } }
      empty    = { issuer_uri = "https://b.example.com", functions = { claim-binding = {}, in-use = null } }
      off      = { issuer_uri = "https://c.example.com", functions = { claim-binding = {}, in-use = false } }
      prefixes = { issuer_uri = "https://d.example.com", functions = { prefix-allocation = {} } }
      workload = { issuer_uri = "https://e.example.com", functions = { in-use = true } }
    }
  }

  assert {
    condition     = [for route in local.routes : route.cluster if route.function == "in-use"] == ["claims", "empty", "workload"]
    error_message = "in-use runs wherever a function issues addresses in the cluster's space, unless it is switched off."
  }

  assert {
    condition = alltrue([for config in [jsondecode(local.function_config["claim-binding"]), yamldecode(output.config)] :
      config.clusters[2].functions["in-use"] == false
    ])
    error_message = "The functions and the command are told that it is switched off, or they would wait for its import."
  }
}

run "joining" {
  command = plan
  variables {
    clusters = {
      old = { space = "dc1", issuer_uri = "https://old.example.com", functions = { claim-binding = {} } }
      new = { space = "dc1", issuer_uri = "https://new.example.com", functions = { claim-binding = {} }, joining = true }
    }
  }

  assert {
    condition     = { for cluster in jsondecode(local.function_config["claim-binding"]).clusters : cluster.name => try(cluster.joining, "unset") } == { new = true, old = "unset" }
    error_message = "Only a joining cluster has the key, which an older release would refuse."
  }
}

run "identities_and_values" {
  variables {
    log_level = "debug"
    clusters = {
      a = { space = "s", gke_endpoint = "a.gke.goog", issuer_uri = "https://container.googleapis.com/a", functions = { claim-binding = {} } }
      b = { space = "s", gke_endpoint = "b.gke.goog", issuer_uri = "https://container.googleapis.com/b", functions = { claim-binding = {} }, outbound_only = true }
      c = {
        issuer_uri    = "https://c.example.com"
        identity_pool = "c-again"
        functions = {
          machine-ip    = { networks = ["10.0.0.0/24, 10.0.0.1,10.0.0.2,", { cidr = "10.1.0.0/24", gateway = "10.1.0.1" }] }
          node-pod-cidr = { roleArn = "arn:aws:iam::111122223333:role/r", audience = "other" }
        }
      }
    }
  }

  assert {
    condition     = [for pool in google_iam_workload_identity_pool.cluster : pool.workload_identity_pool_id] == ["ipledger-a", "ipledger-b", "c-again"] && alltrue([for principal in local.pod_principal : startswith(principal, "principal://")])
    error_message = "Each cluster has an identity of its own, on GKE too."
  }

  assert {
    condition     = [for values in output.helm_values : join(",", yamldecode(values).config.clusters[*].name)] == ["a", "a,b", "c"]
    error_message = "Values name their own cluster and, for a pod that allocates, the others of its space."
  }

  assert {
    condition     = jsonencode(yamldecode(output.config).clusters[2].functions.machine-ip.networks[*].dnsServers) == "[[\"10.0.0.2\"],[]]" && yamldecode(output.config).logLevel == "debug"
    error_message = "A network may be written in both ways, and the log level is passed on."
  }

  assert {
    condition     = jsondecode(output.aws_trust_policies["node-pod-cidr"]).Statement[0].Condition.StringEquals["accounts.google.com:oaud"] == "other"
    error_message = "The trust policy follows the audience."
  }
}

run "shared_vpc" {
  command = plan
  variables {
    vpc = { network = "n", subnetwork = "s", host_project = "host" }
  }

  assert {
    condition     = google_cloudfunctions2_function.function["claim-binding"].service_config[0].direct_vpc_network_interface[0].subnetwork == "projects/host/regions/europe-west1/subnetworks/s"
    error_message = "The subnetwork is the host project's."
  }

  assert {
    condition     = [for grant in google_compute_subnetwork_iam_member.shared_vpc : "${grant.project} ${grant.subnetwork} ${grant.role} ${grant.member}"] == ["host s roles/compute.networkUser serviceAccount:service-123456789012@serverless-robot-prod.iam.gserviceaccount.com"]
    error_message = "Cloud Run's agent may use the subnetwork."
  }
}

run "direct_vpc_egress" {
  variables {
    vpc = { network = "n", subnetwork = "s" }
  }

  assert {
    condition     = alltrue([for f in google_cloudfunctions2_function.function : f.service_config[0].direct_vpc_egress == "VPC_EGRESS_PRIVATE_RANGES_ONLY" && f.service_config[0].vpc_connector == null])
    error_message = "A subnetwork gives Direct VPC egress, and no connector."
  }
}

run "connector" {
  variables {
    vpc = { connector = "c", all_traffic = true }
  }

  assert {
    condition     = alltrue([for f in google_cloudfunctions2_function.function : f.service_config[0].vpc_connector_egress_settings == "ALL_TRAFFIC" && length(f.service_config[0].direct_vpc_network_interface) == 0])
    error_message = "A connector excludes Direct VPC egress."
  }
}

run "netbox" {
  variables {
    netbox = {
      dc1    = { url = "https://netbox.example.com", prefixes = ["10.0.0.0/16"], mirror = true, caCertificate = "-----BEGIN CERTIFICATE-----" }
      closed = { url = "https://NetBox.example.com/", prefixes = ["10.1.0.0/16"], vrfId = 7 }
    }
  }

  assert {
    condition     = keys(google_secret_manager_secret.netbox) == ["ipledger_netbox_netbox-example-com"] && length(google_cloud_scheduler_job.netbox) == 2
    error_message = "Each space has a job, and the spaces of one NetBox share its token."
  }

  assert {
    condition = alltrue([
      for name, config in local.function_config :
      length(jsondecode(config).netbox) == 2 && strcontains(config, "BEGIN CERTIFICATE") == (name == "netbox")
    ])
    error_message = "Every function waits for the first sync, and only netbox gets the certificate."
  }

  assert {
    condition     = [for entry in yamldecode(output.helm_values.closed).config.netbox : [entry.space, entry.scheduled]] == [["closed", true]] && !can(yamldecode(output.helm_values.site).config.netbox)
    error_message = "A pod that runs the functions waits for the sync of its own space, and leaves the sync to the cloud."
  }
}

run "rejects_a_long_name" {
  command = plan

  variables {
    name = "much-too-long-a-name"
  }

  expect_failures = [var.name]
}

run "rejects_unbuilt_artefacts" {
  command = plan

  variables {
    artefacts = "nowhere"
  }

  expect_failures = [google_storage_bucket_object.source]
}
