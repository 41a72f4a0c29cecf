# in-use: a MetalLB pool on the network of the Machines. No Machine gets one of its addresses.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: ingress
spec:
  addresses: [172.16.0.3-172.16.0.9]
