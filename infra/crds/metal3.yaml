apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ippools.ipam.metal3.io
spec:
  group: ipam.metal3.io
  names: { kind: IPPool, plural: ippools }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [namePrefix]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                namePrefix: { type: string, minLength: 1 }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipclaims.ipam.metal3.io
spec:
  group: ipam.metal3.io
  names: { kind: IPClaim, plural: ipclaims }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [pool]
              properties:
                pool: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipaddresses.ipam.metal3.io
spec:
  group: ipam.metal3.io
  names: { kind: IPAddress, plural: ipaddresses }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [address, claim, pool]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                address: { type: string }
                claim: { type: object, x-kubernetes-preserve-unknown-fields: true }
                pool: { type: object, x-kubernetes-preserve-unknown-fields: true }
