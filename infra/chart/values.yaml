# For the serverless deployment, Terraform's output `helm_values` sets all of this but the image.

# The image that you built from the Dockerfile. It has no default. Give it as one string, or by its parts:
#   image: registry.example.com/ipledger:1
#   image: {registry: registry.example.com, repository: ipledger, tag: "1", digest: "sha256:…", pullPolicy: Always}
imagePullSecrets: []

# forward: publish to Pub/Sub, for functions in the cloud.
# run: run the functions in this pod.
# access: start no pod, and only make the account with which a hub in another cluster serves this one.
mode: forward

# ipledger's config, and which of its clusters this is.
cluster: ""
config: {}

# For a hub, in mode run: by cluster, the Secret with its kubeconfig. The cluster that the pod runs in needs none.
#   kubeconfigs: {mgmt-b: {secretName: mgmt-b-kubeconfig, key: kubeconfig}}
kubeconfigs: {}

# Keeps the ledger in PostgreSQL, in mode run.
postgres:
  # The Secret and the key that have the database's URL.
  secretName: ""
  key: url
  # A Secret whose key ca.crt has the authority of the server's certificate. Setting it asks for TLS.
  caSecretName: ""

# The web page, in mode run. With neither a token nor a proxy it listens on the pod's loopback, for `kubectl port-forward`.
# With either, the Service ipledger-ui leads to it.
ui:
  enabled: false
  # A Secret whose key `token` has the token.
  tokenSecretName: ""
  # A proxy does the signing in, and nothing else can reach the Service.
  behindProxy: false
  # The names under which people reach it, besides the Service's own.
  hosts: []

# The name by which log lines and alerts tell this installation from another. Default in alerts: the release's name.
deployment: ""

google:
  # The cluster's workload identity provider, as //iam.googleapis.com/projects/…/providers/…
  audience: ""

# Who the functions in the cloud are to this API server.
functions:
  # Make the service account ipledger-functions, with a token for a kubeconfig.
  token: false
  # By function: its user names, such as a Google service account's email.
  users: {}

# The volume of an embedded ledger: for mode run, with neither PostgreSQL nor Firestore.
storage:
  size: 1Gi
  className: ""

# In mode run, one replica works and the others stand by. Two forwarders are harmless. An embedded ledger must have one pod.
replicas: 1
# It is made only for two or more replicas. For one it would either block every drain, or do nothing.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
podSecurityContext: {}
# For instance AWS_ROLE_ARN, in mode run.
env: []
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
serviceAccount:
  annotations: {}
extraVolumes: []
extraVolumeMounts: []

# For the Prometheus Operator and Grafana's dashboard sidecar. The pod serves /metrics on its port `health` in any case.
monitoring:
  serviceMonitor: false
  # These need the ServiceMonitor, or a scrape job with the labels job=ipledger and namespace.
  rules: false
  dashboard: false
  # Labels for all three, such as the one by which your Prometheus selects them.
  labels: {}
  poolFullPercent: 90
  longWaitSeconds: 600
  # The URL of your copy of the runbook.
  runbookUrl: docs/runbook.md
