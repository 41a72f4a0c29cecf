# For the demo and the tests only. Do not apply this to OpenShift, which installs its own definitions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: networks.operator.openshift.io }
spec:
  group: operator.openshift.io
  names: { kind: Network, plural: networks }
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
