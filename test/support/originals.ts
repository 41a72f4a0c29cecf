/** Stand-ins for what an original leaves in a cluster. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { createAll } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";
import { crdsOf } from "./crds.ts";
import { stopAfterTest } from "./fixtures.ts";

const GROUP = "ipam.cluster.x-k8s.io";
const LABELS = { "cluster.x-k8s.io/provider": "ipam-in-cluster" };
export const POOL_CRD = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/inclusterippools.${GROUP}`;

/** A Deployment, and the part of Kubernetes that reports its replicas. `isUp` follows those. */
export async function startDeployment(cluster, name, image) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name: "c", image }] } };
  const spec = { selector: { matchLabels: labels }, template };
  await createAll(cluster.plane.admin, [{ apiVersion: "apps/v1", kind: "Deployment", metadata: { name }, spec }]);
  const path = `/apis/apps/v1/namespaces/default/deployments/${name}`;
  const deployment = {
    isUp: true,
    scale: (replicas) => cluster.kubectl(["scale", `deployment/${name}`, `--replicas=${replicas}`]),
  };
  const report = async () => {
    const {
      metadata,
      spec: { replicas },
    } = await cluster.send("GET", path);
    deployment.isUp = replicas > 0;
    const counts = { replicas, updatedReplicas: replicas, readyReplicas: replicas, availableReplicas: replicas };
    await cluster.send("PATCH", `${path}/status`, { status: { observedGeneration: metadata.generation, ...counts } });
  };
  const timer = setInterval(() => report().catch(() => {}), 200);
  return stopAfterTest(deployment, () => {
    clearInterval(timer);
    return cluster.send("DELETE", path);
  });
}

function converted(object, apiVersion) {
  if (object.apiVersion === apiVersion) return object;
  const { subnet, addresses, prefix } = object.spec;
  const spec = apiVersion.endsWith("v1alpha2") ? { addresses: [subnet], prefix } : { subnet: addresses[0], prefix };
  return { ...object, apiVersion, spec };
}

/**
 * The in-cluster provider: its Deployment, its webhooks, which answer only while that is up, and a pool `old` that etcd
 * has as v1alpha1. `admitted` counts the calls of its admission webhooks.
 */
export async function installProvider(cluster) {
  const provider = await startDeployment(cluster, "capi-ipam-in-cluster-controller-manager", "example.com/manager");
  const [cert, key] = ["crt", "key"].map((end) => readFileSync(join(cluster.plane.folder, `apiserver.${end}`)));
  provider.admitted = 0;
  const server = createServer({ cert, key }, async (request, response) => {
    if (!provider.isUp) return request.destroy();
    const { apiVersion, kind, request: asked } = await json(request);
    const convertedObjects = asked.objects?.map((object) => converted(object, asked.desiredAPIVersion));
    if (!convertedObjects) provider.admitted++;
    response.setHeader("content-type", "application/json");
    const answer = convertedObjects ? { result: { status: "Success" }, convertedObjects } : { allowed: true };
    response.end(JSON.stringify({ apiVersion, kind, response: { uid: asked.uid, ...answer } }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  stopAfterTest(server, () => server.close().closeAllConnections());
  const clientConfig = { url: `https://127.0.0.1:${server.address().port}/`, caBundle: cert.toString("base64") };

  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = (crd, stored) =>
    [{ name: "v1alpha1", served: true, schema }, crd.spec.versions.find(({ name }) => name === "v1alpha2")].map(
      (version) => ({ ...version, storage: version.name === stored }),
    );
  const crds = crdsOf("in-cluster").filter(({ spec }) => spec.names.kind.endsWith("IPPool"));
  const conversion = { strategy: "Webhook", webhook: { conversionReviewVersions: ["v1"], clientConfig } };
  const storing = (version) =>
    crds.map((crd) => ({
      ...crd,
      metadata: { name: crd.metadata.name, labels: LABELS },
      spec: { ...crd.spec, conversion, versions: versions(crd, version) },
    }));
  await cluster.install(storing("v1alpha1"));
  await cluster.create({
    kind: "InClusterIPPool",
    metadata: { name: "old" },
    spec: { subnet: "10.3.0.0/24", prefix: 24 },
  });
  for (const { metadata, spec } of storing("v1alpha2")) {
    await cluster.send("PATCH", POOL_CRD.replace(/[^/]*$/, metadata.name), { spec });
    Object.assign(cluster.kinds.get(spec.names.kind), {
      apiVersion: `${GROUP}/v1alpha2`,
      root: `/apis/${GROUP}/v1alpha2`,
    });
  }

  const rules = [
    {
      apiGroups: [GROUP],
      apiVersions: ["v1alpha2"],
      operations: ["CREATE", "UPDATE"],
      resources: ["inclusterippools"],
    },
  ];
  const webhooks = ["a", "b"].map((name) => ({
    name: `${name}.inclusterippool.${GROUP}`,
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    clientConfig,
    rules,
  }));
  await createAll(
    cluster.plane.admin,
    ["Mutating", "Validating"].map((type) => ({
      apiVersion: "admissionregistration.k8s.io/v1",
      kind: `${type}WebhookConfiguration`,
      metadata: { name: `capi-ipam-in-cluster-${type.toLowerCase()}-webhook-configuration`, labels: LABELS },
      webhooks,
    })),
  );
  return provider;
}

/** The API server's cache has the objects as they were converted. After this it must read them from etcd again. */
export async function restartApiServer(cluster) {
  await cluster.plane.stop();
  await cluster.plane.start();
  await waitFor("the CRDs", () => cluster.list("IPAddressClaim").catch(() => false));
}
