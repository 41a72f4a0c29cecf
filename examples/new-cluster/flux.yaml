# Flux, in the management cluster, fills in metallb/ from the claim's ConfigMap and applies it to the new cluster.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: prod-c-metallb
  namespace: default
spec:
  interval: 10m
  prune: true
  sourceRef: { kind: GitRepository, name: fleet }
  path: ./metallb
  kubeConfig:
    secretRef: { name: prod-c-kubeconfig }
  postBuild:
    substituteFrom:
      - { kind: ConfigMap, name: prod-c }
