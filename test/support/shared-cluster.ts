import { createHash } from "node:crypto";
import { createAll } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";
import { obtainServers } from "../../testkit/servers.ts";
import { ACCOUNTS } from "./access.ts";
import { TestCluster } from "./cluster.ts";
import { crdsOf } from "./crds.ts";
import { borrowPlane } from "./shared-planes.ts";

const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/** What `reset` leaves alone, and the next file would notice. */
const SETTINGS = [
  "/api/v1/serviceaccounts",
  "/api/v1/secrets",
  "/api/v1/pods",
  "/apis/networking.k8s.io/v1/servicecidrs",
  ...["clusterroles", "clusterrolebindings", "roles", "rolebindings"].map(
    (each) => `/apis/rbac.authorization.k8s.io/v1/${each}`,
  ),
  ...["validatingwebhookconfigurations", "mutatingwebhookconfigurations", "validatingadmissionpolicies"].map(
    (each) => `/apis/admissionregistration.k8s.io/v1/${each}`,
  ),
];

/** Marks a CRD with what it was made from, since sets differ in the schemas of one kind. */
function labelled(crd) {
  const digest = createHash("sha1").update(JSON.stringify(crd)).digest("hex");
  return { ...crd, metadata: { ...crd.metadata, labels: { ...crd.metadata.labels, digest } } };
}

const isSame = (crd, { metadata }) =>
  metadata.generation === 1 && metadata.labels?.digest === crd.metadata.labels.digest;

/**
 * Admission refuses an owner reference to a kind that it does not know, and once it has looked, it learns of new kinds
 * only every 30 seconds. So a file that needs a new kind of owner gets a new server.
 */
const OWNER_GROUPS = ["ipam.cluster.x-k8s.io", "ipamcontroller.openshift.io", "ipledger.io"];

/** A cluster on an API server that earlier files have used. It has exactly the CRDs that this file asks for. */
export class SharedCluster extends TestCluster {
  constructor(nth) {
    super();
    this.nth = nth;
  }

  async start(...crdSets) {
    this.servers = await obtainServers(console.error);
    const wanted = crdsOf(...crdSets).map(labelled);
    let found = await this.borrow();
    const isMissing = (crd) => !found.some((each) => isSame(crd, each));
    if (this.plane.isUsed && wanted.some((crd) => OWNER_GROUPS.includes(crd.spec.group) && isMissing(crd))) {
      await this.plane.discard();
      found = await this.borrow();
    }
    await Promise.all(
      found.filter((each) => !wanted.some((crd) => isSame(crd, each))).map((crd) => this.uninstall(crd)),
    );
    await createAll(this.plane.admin, wanted.filter(isMissing));
    await this.learn(wanted);
    const accounts = (await this.send("GET", "/api/v1/serviceaccounts")).items;
    await (accounts.some(({ metadata }) => metadata.name === ACCOUNTS.kubeconfig.name)
      ? this.signIn()
      : this.grantAccess());
    this.settingsAtStart = await this.settings();
  }

  /** Returns the CRDs that the server has. */
  async borrow() {
    this.plane = await borrowPlane(this.servers, this.nth);
    return (await this.send("GET", CRDS)).items;
  }

  async uninstall({ metadata, spec }) {
    await this.send("DELETE", `${CRDS}/${metadata.name}`);
    const isGone = (path) =>
      this.send("GET", path).then(
        () => false,
        (error) => error.code === 404,
      );
    const served = `/apis/${spec.group}/${spec.versions.find(({ storage }) => storage).name}/${spec.names.plural}`;
    await waitFor(`${metadata.name} to go`, async () => (await isGone(`${CRDS}/${metadata.name}`)) && isGone(served));
  }

  async settings() {
    const lists = await Promise.all(SETTINGS.map((path) => this.send("GET", path)));
    return lists.flatMap(({ items }) => items.map(({ metadata }) => metadata.resourceVersion)).join();
  }

  /** A server whose settings a test has changed is not lent out again. */
  async stop() {
    const settings = await this.reset()
      .then(() => this.settings())
      .catch(() => "unknown");
    if (settings !== this.settingsAtStart) await this.plane?.discard();
  }
}
