import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { ControlPlane } from "../../testkit/control-plane.ts";
import { collectionOf, createAll } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";
import { findProgram, obtainServers } from "../../testkit/servers.ts";

import { ACCOUNTS, accessManifests } from "./access.ts";
import { crdsOf } from "./crds.ts";
import { scratch } from "./scratch.ts";

const core = (kind, plural, namespaced) => [kind, { apiVersion: "v1", root: "/api/v1", plural, namespaced }];

/** A real API server. Its methods act as an admin, as users do. `kubeconfig` has only what ipledger is granted. */
export class TestCluster {
  kinds = new Map([
    core("Node", "nodes"),
    core("Namespace", "namespaces"),
    core("Event", "events", true),
    core("ConfigMap", "configmaps", true),
    core("Service", "services", true),
  ]);

  async start(...crdSets) {
    this.servers = await obtainServers(console.error);
    this.plane = await ControlPlane.create(this.servers, scratch());
    await this.plane.start();
    await this.install(crdsOf(...crdSets));
    return this.grantAccess();
  }

  async grantAccess() {
    await createAll(this.plane.admin, accessManifests());
    return this.signIn();
  }

  async signIn() {
    for (const [field, account] of Object.entries(ACCOUNTS))
      this[field] = this.plane.writeKubeconfig(field, await this.token(account));
    // The authorizer learns of roles by a watch.
    const { namespace, name } = ACCOUNTS.functionsKubeconfig;
    const resourceAttributes = { verb: "patch", resource: "namespaces" };
    const review = { spec: { user: `system:serviceaccount:${namespace}:${name}`, resourceAttributes } };
    await waitFor(
      "RBAC",
      async () =>
        (await this.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)).status.allowed,
    );
    return this;
  }

  stop() {
    return this.plane?.stop();
  }

  async token({ namespace, name } = ACCOUNTS.kubeconfig) {
    return (
      await this.send("POST", `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`, {
        spec: { expirationSeconds: 86_400 },
      })
    ).status.token;
  }

  async install(crds) {
    await createAll(this.plane.admin, crds);
    await this.learn(crds);
  }

  async learn(crds) {
    for (const { spec } of crds) {
      const apiVersion = `${spec.group}/${spec.versions.find(({ storage }) => storage).name}`;
      const { kind, plural } = spec.names;
      // Of two kinds with one name, the one that is installed second is known as `KIND.GROUP`.
      const isTaken = this.kinds.get(kind)?.apiVersion.startsWith(`${spec.group}/`) === false;
      this.kinds.set(isTaken ? `${kind}.${spec.group}` : kind, {
        apiVersion,
        root: `/apis/${apiVersion}`,
        plural,
        namespaced: spec.scope === "Namespaced",
      });
      await collectionOf(this.plane.admin, { apiVersion, kind, metadata: {} });
    }
  }

  async send(method, path, body) {
    return JSON.parse(await this.plane.admin.send({ method, path, body }));
  }

  /** `name` is `name` in the default namespace, or `namespace/name`. */
  path(kind, name) {
    const { root, plural, namespaced } = this.kinds.get(kind);
    const [own, namespace = "default"] = name.split("/").reverse();
    return `${root}${namespaced ? `/namespaces/${namespace}` : ""}/${plural}${own && `/${own}`}`;
  }

  /** Fills in the stored API version, and returns the last object. */
  async create(...objects) {
    let created = null;
    for (const object of objects) {
      const body = { apiVersion: this.kinds.get(object.kind).apiVersion, ...object, kind: object.kind.split(".")[0] };
      created = await this.send("POST", this.path(object.kind, `${object.metadata.namespace ?? "default"}/`), body);
    }
    return created;
  }

  createAtOnce(objects) {
    return Promise.all(objects.map((object) => this.create(object)));
  }

  get(kind, name) {
    return this.send("GET", this.path(kind, name)).catch(unlessGone);
  }

  async list(kind) {
    const { root, plural } = this.kinds.get(kind);
    return (await this.send("GET", `${root}/${plural}`)).items;
  }

  patch(kind, name, patch, subresource) {
    return this.send("PATCH", this.path(kind, name) + (subresource ? `/${subresource}` : ""), patch);
  }

  delete(kind, name, options) {
    return this.send("DELETE", this.path(kind, name), options).catch(unlessGone);
  }

  /** Deletes an object and strips its finalizers, so that no controller gets a say. */
  async vanish(kind, name) {
    await this.patch(kind, name, { metadata: { finalizers: null } }).catch(unlessGone);
    await this.delete(kind, name);
    // The namespace controller's part.
    const left = kind === "Namespace" && (await this.get(kind, name));
    if (left)
      await this.kubectl(
        ["replace", "--raw", `${this.path(kind, name)}/finalize`, "-f", "-"],
        JSON.stringify({ ...left, spec: {} }),
      );
  }

  /** The Events of an object, as "Reason: message". */
  async events(name) {
    return (await this.list("Event"))
      .filter((event) => event.involvedObject.name === name)
      .map(({ reason, message }) => `${reason}: ${message}`);
  }

  /** Removes every object that a test or ipledger made. */
  async reset() {
    for (const kind of [...this.kinds.keys()].reverse()) {
      const isOurs = ({ name, namespace }) =>
        kind === "ConfigMap"
          ? /^(ipledger|kubevip)/.test(name) || !namespace.startsWith("kube-")
          : !/^(Namespace (kube-|default$)|Service kubernetes$)/.test(`${kind} ${name}`);
      const objects = (await this.list(kind)).map(({ metadata }) => metadata).filter(isOurs);
      await Promise.all(objects.map(({ namespace, name }) => this.vanish(kind, `${namespace ?? ""}/${name}`)));
    }
  }

  async kubectl(args, input) {
    const program = findProgram("kubectl", [join(this.servers.apiServer, "..")]) ?? "kubectl";
    const running = promisify(execFile)(program, [
      "--kubeconfig",
      this.plane.kubeconfig,
      "--cache-dir",
      this.plane.folder,
      ...args,
    ]);
    running.child.stdin.end(input);
    return (await running).stdout;
  }
}

function unlessGone(error) {
  if (error.code !== 404) throw error;
}
