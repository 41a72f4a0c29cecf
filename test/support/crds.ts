import { join } from "node:path";
import { packagePath, readManifests } from "../../testkit/manifests.ts";

/** A folder of the original projects' own CRDs and samples. Without it the tests use ours. */
export const UPSTREAM = process.env.IPLEDGER_TEST_UPSTREAM;

const ours = (file) => readManifests(packagePath("infra", "crds", file));

/** OpenShift serves no v1beta2, and has no Cluster kind. */
const asOnOpenShift = () =>
  ours("cluster-api.yaml").flatMap((crd) => {
    const version = crd.spec.versions.find(({ name }) => name === "v1beta1");
    return version ? [{ ...crd, spec: { ...crd.spec, versions: [{ ...version, storage: true }] } }] : [];
  });

/** For kinds that ipledger only reads, and ships no CRD for. */
const schemaless =
  (group, version, scope, ...kinds) =>
  () =>
    kinds.map(([kind, plural, subresources]) => ({
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `${plural}.${group}` },
      spec: {
        ...{ group, scope, names: { kind, plural } },
        versions: [
          {
            name: version,
            served: true,
            storage: true,
            subresources,
            schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
          },
        ],
      },
    }));

/** Later releases of Nephio kept the API version, and added `spec.kind`. */
function withSpecKind() {
  const crds = structuredClone(ours("nephio.yaml"));
  for (const { spec } of crds.filter((crd) => crd.spec.names.kind === "IPAllocation"))
    spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.kind = { type: "string" };
  return crds;
}

const SETS = {
  "cluster-api-machines": [
    "cluster-api-machines",
    schemaless("cluster.x-k8s.io", "v1beta2", "Namespaced", ["Machine", "machines", { status: {} }]),
  ],
  cilium: [
    "cilium",
    schemaless("cilium.io", "v2", "Cluster", ["CiliumLoadBalancerIPPool", "ciliumloadbalancerippools"]),
  ],
  metal3: ["metal3-ipam", () => ours("metal3.yaml")],
  "cluster-api": ["cluster-api", () => ours("cluster-api.yaml")],
  "openshift-claims": ["openshift-cluster-api", asOnOpenShift],
  ippool: ["machine-ipam-controller", () => ours("openshift-ippool.yaml")],
  "in-cluster": ["cluster-api-ipam-provider-in-cluster", () => ours("in-cluster-pools.yaml")],
  machines: ["kubermatic-machine-controller", () => ours("kubermatic-machine.yaml")],
  nephio: ["nephio-ipam-aebc2b6", () => ours("nephio.yaml")],
  "later-nephio": ["nephio-ipam-v0.0.1", withSpecKind],
  sdn: ["openshift", () => ours("openshift-sdn.yaml")],
  ovn: ["ovn-kubernetes openshift", () => ours("openshift-ovn.yaml")],
  metallb: ["metallb", () => ours("metallb.yaml")],
  flux: [undefined, schemaless("kustomize.toolkit.fluxcd.io", "v1", "Namespaced", ["Kustomization", "kustomizations"])],
  "network-claims": [undefined, () => ours("ipledger.yaml")],
  "network-operator": [undefined, () => ours("openshift-network-operator.yaml")],
};

/** OpenShift's folder has the kinds of both network plugins. */
const isOf = (set) => (crd) => (crd.spec.group === "network.openshift.io") === (set === "sdn");

export function crdsOf(...sets) {
  return sets.flatMap((set) => {
    const [folders, own] = SETS[set];
    if (!UPSTREAM || !folders) return own();
    return folders.split(" ").flatMap((folder) => readManifests(join(UPSTREAM, "crds", folder)).filter(isOf(set)));
  });
}
