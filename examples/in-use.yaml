# in-use: a MetalLB pool on the network of the Machines. No Machine gets one of its addresses.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: ingress
spec:
  addresses: [172.16.0.3-172.16.0.9]
---
# in-use: a Cluster whose control plane endpoint lies in the pool `vsphere`. No claim gets that address.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: edge
spec:
  controlPlaneEndpoint: { host: 192.168.101.250, port: 6443 }
