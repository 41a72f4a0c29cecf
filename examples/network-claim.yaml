# claim-binding: all that a new cluster needs, in one claim. The values also go into the ConfigMap `prod-c`.
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: InClusterIPPool
metadata:
  name: nodes
spec:
  addresses: [10.30.0.0/24]
  prefix: 24
  gateway: 10.30.0.1
---
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: GlobalInClusterIPPool
metadata:
  name: pods
spec:
  addresses: [100.64.0.0/10]
  prefix: 10
---
apiVersion: ipledger.io/v1alpha1
kind: NetworkClaim
metadata:
  name: prod-c
spec:
  clusterName: prod-c
  requests:
    - name: CONTROL_PLANE_ENDPOINT_IP # one address
      poolRef: { kind: InClusterIPPool, name: nodes }
    - name: LB_RANGE # consecutive addresses
      poolRef: { kind: InClusterIPPool, name: nodes }
      count: 16
    - name: POD_CIDR # an aligned block
      poolRef: { kind: GlobalInClusterIPPool, name: pods }
      prefixLength: 16
