# Compact definitions for the demo, the tests and new clusters. Where Cluster API is installed, keep its own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipaddressclaims.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: IPAddressClaim, plural: ipaddressclaims }
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns: &columns
        - { name: Pool, type: string, jsonPath: .spec.poolRef.name }
        - { name: Address, type: string, jsonPath: .metadata.annotations.ipledger\.io/address }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema: &schema
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [poolRef]
              properties:
                clusterName: { type: string }
                poolRef:
                  type: object
                  required: [kind, name]
                  properties: { apiGroup: { type: string }, kind: { type: string }, name: { type: string } }
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
    - {
        name: v1beta1,
        served: true,
        storage: false,
        subresources: { status: {} },
        additionalPrinterColumns: *columns,
        schema: *schema,
      }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipaddresses.ipam.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "" }
spec:
  group: ipam.cluster.x-k8s.io
  names: { kind: IPAddress, plural: ipaddresses }
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      additionalPrinterColumns: &columns
        - { name: Address, type: string, jsonPath: .spec.address }
        - { name: Pool, type: string, jsonPath: .spec.poolRef.name }
      schema: &schema
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [address, prefix, claimRef, poolRef]
              properties:
                address: { type: string, maxLength: 39 }
                prefix: { type: integer, minimum: 0, maximum: 128 }
                gateway: { type: string, minLength: 1 }
                claimRef: { type: object, properties: { name: { type: string } } }
                poolRef:
                  type: object
                  required: [kind, name]
                  properties: { apiGroup: { type: string }, kind: { type: string }, name: { type: string } }
    - { name: v1beta1, served: true, storage: false, additionalPrinterColumns: *columns, schema: *schema }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
  labels: { clusterctl.cluster.x-k8s.io: "" }
spec:
  group: cluster.x-k8s.io
  names: { kind: Cluster, plural: clusters }
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
