# Optional. Makes the API server refuse a malformed pool, as the in-cluster provider's webhook did. Needs Kubernetes 1.31.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ipledger-pools
spec:
  # A rule cannot be evaluated for a pool that another rule refuses. ipledger checks every pool itself, so such a rule is skipped.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [ipam.cluster.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [inclusterippools, globalinclusterippools, inclusterprefixpools, globalinclusterprefixpools]
        operations: [CREATE, UPDATE]
      - apiGroups: [ipamcontroller.openshift.io]
        apiVersions: [v1]
        resources: [ippools]
        operations: [CREATE, UPDATE]
  matchConditions:
    # A pool that was malformed before must still be able to get and lose finalizers, and a pool that is being deleted
    # must be able to lose them whatever else changes.
    - name: is-new-or-edited
      expression: >-
        oldObject == null || !has(object.metadata.deletionTimestamp) && (
          object.?spec != oldObject.?spec ||
          ['ipledger.io/drain', 'ipledger.io/cool-down', 'ipledger.io/namespace-quota'].exists(key,
            object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]))
    # The API server's time for these rules grows with the square of a list's length, and is seconds for 10,000 entries.
    - name: has-short-lists
      expression: >-
        ['addresses', 'excludedAddresses', 'prefixes', 'excludedPrefixes'].all(list,
          size(object.?spec[?list].orValue([])) <= 1000)
  variables:
    - name: isPrefixPool
      expression: request.kind.kind.endsWith('PrefixPool')
    - name: offered
      expression: >-
        request.kind.kind == 'IPPool' ? [string(object.spec['address-cidr'])] :
        (variables.isPrefixPool ? object.spec.prefixes : object.spec.addresses).map(entry, string(entry))
    - name: excluded
      expression: >-
        (variables.isPrefixPool ? object.spec.?excludedPrefixes : object.spec.?excludedAddresses).orValue([])
          .map(entry, string(entry))
    - name: entries
      expression: variables.offered + variables.excluded
    # For each entry, its one or two addresses.
    - name: ends
      expression: >-
        variables.entries.map(entry, entry.contains('/') ? [entry.split('/')[0]] : entry.split('-').map(end, end.trim()))
    - name: family
      expression: ip(variables.ends[0][0]).family()
    - name: unreadable
      expression: >-
        variables.entries.filter(entry, entry.contains('/') ? !isCIDR(entry) :
          entry != entry.trim() || size(entry.split('-')) > 2 || !entry.split('-').all(end, isIP(end.trim())))
    # For each range, its two ends as text of one width, which then sorts as the addresses do.
    - name: sortable
      expression: >-
        variables.ends.filter(ends, size(ends) == 2).map(ends, ends.map(end, ip(end).family() == 4 ?
          end.split('.').map(octet, '000'.substring(size(octet)) + octet).join() :
          [string(ip(end)).split('::').map(half,
            half.split(':').map(group, '0000'.substring(size(group)) + group).join())].map(halves,
              halves[0] + '00000000000000000000000000000000'.substring(size(halves.join())) + halves[?1].orValue(''))[0]))
    - name: length
      expression: >-
        int(variables.isPrefixPool ? object.spec.?allocationPrefixLength.orValue(64) : object.spec.prefix)
    - name: gateway
      expression: string(object.spec.?gateway.orValue(''))
  validations:
    - expression: size(variables.offered) > 0
      message: the pool lists no addresses
    - expression: size(variables.unreadable) == 0
      messageExpression: variables.unreadable[0] + ' is not an address, a CIDR or a range'
    - expression: variables.ends.all(ends, size(ends) < 2 || ip(ends[0]).family() == ip(ends[1]).family())
      message: a range mixes IPv4 and IPv6
    - expression: variables.sortable.all(ends, ends[0] <= ends[1])
      message: a range ends before it starts
    - expression: variables.isPrefixPool || variables.ends.all(ends, ip(ends[0]).family() == variables.family)
      message: the pool mixes IPv4 and IPv6
    - expression: "variables.length >= 0 && variables.length <= (variables.family == 4 ? 32 : 128)"
      message: the prefix length does not fit the pool's addresses
    - expression: >-
        variables.gateway == '' ||
        [variables.gateway.matches('^[^%]*:[^%]*%.') ? variables.gateway.split('%')[0] : variables.gateway].all(gateway,
          isIP(gateway) && ip(gateway).family() == variables.family)
      message: spec.gateway is not an address of the pool's family
    - expression: request.kind.kind != 'IPPool' || isCIDR(variables.offered[0])
      message: spec.address-cidr is not a CIDR
    - expression: >-
        !request.kind.kind.endsWith('ClusterIPPool') ||
        [cidr(variables.ends[0][0] + '/' + string(variables.length)).masked()].all(subnet, variables.offered.all(entry,
          entry.contains('/') ? subnet.containsCIDR(cidr(entry).masked()) :
          entry.split('-').all(end, subnet.containsIP(end.trim()))))
      message: spec.addresses are not all in one subnet of length spec.prefix
    - expression: >-
        !variables.isPrefixPool || variables.offered.all(entry, isCIDR(entry) && cidr(entry).ip().family() == 6 &&
          cidr(entry) == cidr(entry).masked() && cidr(entry).prefixLength() <= variables.length)
      message: spec.prefixes must be IPv6 CIDRs without host bits, and no smaller than the blocks that the pool hands out
    - expression: object.metadata.?annotations[?'ipledger.io/drain'].orValue('false') in ['true', 'false']
      message: ipledger.io/drain must be "true" or "false"
    - expression: object.metadata.?annotations[?'ipledger.io/cool-down'].orValue('0s').matches('^([0-9]{1,6}[smhd]){1,4}$')
      message: ipledger.io/cool-down must be a duration such as 90s or 15m
    - expression: object.metadata.?annotations[?'ipledger.io/namespace-quota'].orValue('0').matches('^[0-9]{1,39}$')
      message: ipledger.io/namespace-quota must be a whole number, such as "10"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ipledger-pools
spec:
  policyName: ipledger-pools
  validationActions: [Deny]
