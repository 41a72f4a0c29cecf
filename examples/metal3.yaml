# claim-binding with `metal3: true`: a Metal3 pool, and claims such as the provider for bare metal would make.
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata:
  name: provisioning
spec:
  namePrefix: provisioning
  prefix: 24
  gateway: 172.22.0.1
  pools:
    - { start: 172.22.0.100, end: 172.22.0.199 }
  preAllocations:
    rack-1-host-2: 172.22.0.150
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPClaim
metadata:
  name: rack-1-host-1
spec:
  pool: { name: provisioning }
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPClaim
metadata:
  name: rack-1-host-2
spec:
  pool: { name: provisioning }
