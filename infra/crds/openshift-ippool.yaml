apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ippools.ipamcontroller.openshift.io
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipamcontroller.openshift.io
  names: { kind: IPPool, plural: ippools }
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: CIDR, type: string, jsonPath: .spec.address-cidr }
        - { name: Gateway, type: string, jsonPath: .spec.gateway }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [address-cidr, prefix]
              properties:
                address-cidr: { type: string }
                prefix: { type: integer }
                gateway: { type: string }
                nameserver: { type: array, items: { type: string } }
