apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inclusterippools.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: InClusterIPPool, plural: inclusterippools }
  scope: Namespaced
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Total, type: integer, jsonPath: .status.ipAddresses.total }
        - { name: Free, type: integer, jsonPath: .status.ipAddresses.free }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [addresses, prefix]
              properties:
                addresses: { type: array, items: { type: string } }
                excludedAddresses: { type: array, items: { type: string } }
                prefix: { type: integer, minimum: 0, maximum: 128 }
                gateway: { type: string }
                allocateReservedIPAddresses: { type: boolean }
                addressReuseGracePeriodSeconds: { type: integer, minimum: 0 }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: globalinclusterippools.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: GlobalInClusterIPPool, plural: globalinclusterippools }
  scope: Cluster
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Total, type: integer, jsonPath: .status.ipAddresses.total }
        - { name: Free, type: integer, jsonPath: .status.ipAddresses.free }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [addresses, prefix]
              properties:
                addresses: { type: array, items: { type: string } }
                excludedAddresses: { type: array, items: { type: string } }
                prefix: { type: integer, minimum: 0, maximum: 128 }
                gateway: { type: string }
                allocateReservedIPAddresses: { type: boolean }
                addressReuseGracePeriodSeconds: { type: integer, minimum: 0 }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inclusterprefixpools.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: InClusterPrefixPool, plural: inclusterprefixpools }
  scope: Namespaced
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Total, type: integer, jsonPath: .status.ipAddresses.total }
        - { name: Free, type: integer, jsonPath: .status.ipAddresses.free }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [prefixes]
              properties:
                prefixes: { type: array, items: { type: string } }
                excludedPrefixes: { type: array, items: { type: string } }
                allocationPrefixLength: { type: integer, minimum: 1, maximum: 128, default: 64 }
                gateway: { type: string }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: globalinclusterprefixpools.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: GlobalInClusterPrefixPool, plural: globalinclusterprefixpools }
  scope: Cluster
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Total, type: integer, jsonPath: .status.ipAddresses.total }
        - { name: Free, type: integer, jsonPath: .status.ipAddresses.free }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [prefixes]
              properties:
                prefixes: { type: array, items: { type: string } }
                excludedPrefixes: { type: array, items: { type: string } }
                allocationPrefixLength: { type: integer, minimum: 1, maximum: 128, default: 64 }
                gateway: { type: string }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
