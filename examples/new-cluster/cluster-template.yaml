# The part of a clusterctl template that takes the values of the NetworkClaim in ../network-claim.yaml.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint:
    host: ${CONTROL_PLANE_ENDPOINT_IP}
    port: 6443
  clusterNetwork:
    pods:
      cidrBlocks:
        - ${POD_CIDR}
