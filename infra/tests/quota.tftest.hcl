run "warns_of_the_scheduler_quota" {
  command = plan

  module {
    source = "./inputs"
  }

  # 501 clusters with two functions have 1,002 sweeps.
  variables {
    project    = "test-project"
    clusters   = { for i in range(501) : "c${i}" => { gke_endpoint = "c${i}.europe-west1.gke.goog", issuer_uri = "https://c${i}.example.com", functions = { claim-binding = {}, in-use = {} } } }
    vpc        = null
    alerts     = {}
    netbox     = {}
    as_written = { clusters = { for i in range(501) : "c${i}" => { functions = { claim-binding = {}, in-use = {} } } }, vpc = null, alerts = {}, netbox = {} }
  }

  expect_failures = [check.scheduler_quota]
}
