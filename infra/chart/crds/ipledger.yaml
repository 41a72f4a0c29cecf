apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkclaims.ipledger.io
  # With these, `clusterctl move` takes the claims along.
  labels: { clusterctl.cluster.x-k8s.io: "", clusterctl.cluster.x-k8s.io/move-hierarchy: "" }
spec:
  group: ipledger.io
  names: { kind: NetworkClaim, plural: networkclaims, shortNames: [netclaim] }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Cluster, type: string, jsonPath: .spec.clusterName }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message' }
      schema:
        openAPIV3Schema:
          description: >-
            A NetworkClaim asks pools for several addresses, ranges and blocks, and gets all of them or none. ipledger writes
            the values into its status, and into a ConfigMap of the same name.
          type: object
          required: [spec]
          properties:
            spec:
              description: What the claim asks for.
              type: object
              required: [requests]
              properties:
                clusterName:
                  description: >-
                    The Cluster API Cluster in this namespace that will use the values. It need not exist yet. While it exists,
                    nothing of this claim is released, and while it is paused, the claim is left alone.
                  type: string
                  maxLength: 253
                requests:
                  description: Up to 32 requests. They can be added and removed, but not edited.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(a,
                          (has(a.count) || has(a.address) && a.address.contains('-')) ?
                            self.all(b, b.name != a.name + '_FIRST' && b.name != a.name + '_LAST') :
                          has(a.prefixLength) || (has(a.address) ? a.address.contains('/') : a.poolRef.kind.endsWith('PrefixPool')) ||
                            self.all(b, b.name != a.name + '_PREFIX' && b.name != a.name + '_GATEWAY'))
                      message: >-
                        two requests would give the same key: an address also gives NAME_PREFIX and NAME_GATEWAY, and a range
                        gives NAME_FIRST and NAME_LAST
                  items:
                    description: One address, unless `count`, `prefixLength` or `address` says otherwise.
                    type: object
                    required: [name, poolRef]
                    x-kubernetes-validations:
                      - rule: self == oldSelf
                        message: a request cannot be edited, since its value never changes. Remove it, or add one of another name
                      - rule: "!has(self.count) || !has(self.prefixLength)"
                        message: set count or prefixLength, not both
                    properties:
                      name:
                        description: >-
                          The key of its value, such as POD_CIDR. An address also gives NAME_PREFIX and NAME_GATEWAY, and a range
                          gives NAME_FIRST and NAME_LAST.
                        type: string
                        maxLength: 63
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                      poolRef:
                        description: The pool to take it from. A namespaced pool must be in the claim's namespace.
                        type: object
                        required: [kind, name]
                        properties:
                          apiGroup:
                            description: The pool's API group. It may be left out.
                            type: string
                            maxLength: 253
                          kind:
                            description: The pool's kind.
                            type: string
                            maxLength: 63
                            enum:
                              [
                                IPPool,
                                InClusterIPPool,
                                GlobalInClusterIPPool,
                                InClusterPrefixPool,
                                GlobalInClusterPrefixPool,
                              ]
                          name:
                            description: The pool's name.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      count:
                        description: Asks for this many consecutive addresses, written as FIRST-LAST.
                        type: integer
                        format: int32
                        minimum: 1
                      prefixLength:
                        description: Asks for an aligned block of this prefix length, written as a CIDR.
                        type: integer
                        minimum: 0
                        maximum: 128
                      address:
                        description: >-
                          Asks for exactly this address, FIRST-LAST range or CIDR. Use it to bring in the values of a cluster that
                          already runs.
                        type: string
                        minLength: 2
                        maxLength: 100
            status:
              description: What the claim has got. Only ipledger writes it.
              type: object
              properties:
                values:
                  description: The same keys and values as in the claim's ConfigMap.
                  type: object
                  additionalProperties: { type: string }
                waitingFor:
                  description: The name of the request that cannot be met now.
                  type: string
                allocations:
                  description: What the claim holds, including what it keeps of removed requests until its Cluster has gone.
                  type: array
                  items:
                    type: object
                    required: [request, poolRef, value]
                    properties:
                      request: { description: The request's name., type: string }
                      poolRef:
                        description: The pool that it came from.
                        type: object
                        required: [kind, name]
                        properties:
                          apiGroup: { description: The pool's API group., type: string }
                          kind: { description: The pool's kind., type: string }
                          name: { description: The pool's name., type: string }
                      value: { description: "An address, a range or a CIDR.", type: string }
                      prefix: { description: "For an address, the prefix length of its subnet.", type: string }
                      gateway: { description: "For an address, its gateway.", type: string }
                      id: { description: The allocation's id in the ledger., type: string }
                conditions:
                  description: Ready is True once every request has its value, and the ConfigMap has them all.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { description: Ready., type: string }
                      status: { description: True or False., type: string }
                      reason: { description: "Bound, or why the claim waits.", type: string }
                      message: { description: "The values, or the cause of the wait.", type: string }
                      observedGeneration:
                        { description: The generation that it is about., type: integer, format: int64 }
                      lastTransitionTime:
                        { description: When its status last changed., type: string, format: date-time }
