# For the demo and the tests only. Do not apply this to OpenShift, which installs its own definitions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: egressips.k8s.ovn.org }
spec:
  group: k8s.ovn.org
  names: { kind: EgressIP, plural: egressips }
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: [{ name: Egress IPs, type: string, jsonPath: .spec.egressIPs }]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [egressIPs, namespaceSelector]
              properties:
                egressIPs: { type: array, items: { type: string } }
                namespaceSelector: &anything { type: object, x-kubernetes-preserve-unknown-fields: true }
                podSelector: *anything
            status: *anything
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cloudprivateipconfigs.cloud.network.openshift.io }
spec:
  group: cloud.network.openshift.io
  names: { kind: CloudPrivateIPConfig, plural: cloudprivateipconfigs }
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: &anything { type: object, x-kubernetes-preserve-unknown-fields: true }
            status: *anything
