/**
 * Google's control APIs, as far as the provider and gcloud use them here: a store of resources by name, with what each
 * service adds, and with the refusals that a first user would meet.
 */
import { createHash } from "node:crypto";
import { Refused } from "./front.ts";
import { Iam, principalOf } from "./iam.ts";

export const PROJECT_NUMBER = "123456789012";
export const agentOf = (domain) => `serviceAccount:service-${PROJECT_NUMBER}@${domain}.iam.gserviceaccount.com`;

const ALWAYS_ON = ["serviceusage", "cloudresourcemanager", "cloudbilling", "openidconnect"];
const ANSWERED_BY_OPERATION = /\/(functions|workloadIdentityPools|providers|databases|fields|repositories)\/[^/]+$/;
const NAMED_BY_NUMBER = /\/(secrets|workloadIdentityPools)\//;
const camel = (text) => text.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const done = (response = {}) => ({ name: "operations/done", done: true, response });

export class Control {
  resources = new Map();
  enabled = new Set(ALWAYS_ON);
  /** Google's own accounts, once they exist. */
  agents = new Set();
  /** The ids of identity pools, which stay taken. */
  deleted = new Set();
  /** Every line that a pod has sent to Cloud Logging. */
  logEntries = [];
  ids = 0;

  /** `runtime` is told of each resource that comes, changes or goes, and may refuse it. */
  constructor(project, runtime) {
    Object.assign(this, { project, runtime, iam: new Iam(project) });
  }

  /** The resources of one collection, such as `topics`. */
  all(collection) {
    return [...this.resources].flatMap(([name, resource]) => (name.split("/").at(-2) === collection ? [resource] : []));
  }

  byId(name) {
    return name.replace(/^projects\/(\d+|-)(?=\/|$)/, `projects/${this.project}`);
  }

  get(name) {
    const found = this.resources.get(this.byId(name));
    if (!found) throw new Refused(404, `${name} was not found`);
    return found;
  }

  /** A token is the name of its member. */
  async answer({ method, url, headers, bytes }) {
    const service = url.hostname.split(".")[0].split("-").at(-1);
    if (!this.enabled.has(service)) throw new Refused(403, `${url.hostname} is not enabled`);
    if (service === "storage") return this.storage(method, url, headers, bytes);
    if (service === "sts") {
      const form = new URLSearchParams(bytes.toString());
      return { access_token: this.exchange(form.get("audience"), form.get("subject_token")), expires_in: 3600 };
    }
    const [path, verb] = decodeURIComponent(url.pathname)
      .replace(/^\/v\w+\//, "")
      .split(/:(?=\w+$)/);
    const call = { name: this.byId(path), query: url.searchParams, body: JSON.parse(bytes.toString() || "{}") };
    if (verb) return this[verb](call, headers.authorization?.replace("Bearer ", ""));
    if (path === done().name)
      return done({ serviceAgents: [...this.agents].map((principal) => ({ principal, state: "ACTIVE" })) });
    if (service === "openidconnect") return { email: "operator@example.com" };
    if (service === "cloudbilling") return { billingAccountName: "billingAccounts/0" };
    if (service === "cloudresourcemanager")
      return { projectId: this.project, projectNumber: PROJECT_NUMBER, lifecycleState: "ACTIVE" };
    if (service === "serviceusage")
      return {
        services: [...this.enabled].map((each) => ({
          name: `projects/${PROJECT_NUMBER}/services/${each}.googleapis.com`,
          state: "ENABLED",
        })),
      };
    if (method === "GET") return this.read(call.name);
    if (method === "DELETE") return this.remove(call.name);
    const name = method === "POST" ? this.nameOfNew(call) : call.name;
    // Pub/Sub creates by PUT, and a Firestore field is there before anybody has set it.
    const isNew = method === "POST" || (method === "PUT" && service === "pubsub");
    if (isNew && (this.resources.has(name) || this.deleted.has(name))) throw new Refused(409, `${name} already exists`);
    if (name.includes("/databases/") && !/databases\/[^/]+$/.test(name)) this.get(/^.*databases\/[^/]+/.exec(name)[0]);
    const before = isNew || (name.includes("/fields/") && !this.resources.has(name)) ? {} : this.get(name);
    const resource = this.completed(name, edited(structuredClone(before), call, isNew));
    await this.runtime.put(name, resource, isNew);
    this.resources.set(name, resource);
    return ANSWERED_BY_OPERATION.test(name) ? done(resource) : resource;
  }

  exchange(audience, token) {
    return principalOf(this.resources.get(this.byId(audience.replace("//iam.googleapis.com/", ""))), audience, token);
  }

  read(name) {
    return name.includes("/fields/") ? (this.resources.get(name) ?? { name }) : this.get(name);
  }

  async remove(name) {
    if (this.get(name).deleteProtectionState === "DELETE_PROTECTION_ENABLED")
      throw new Refused(400, `${name} is protected`);
    await this.runtime.remove(name);
    for (const store of [this.resources, this.iam.policies])
      for (const key of [...store.keys()]) if (`${key}/`.startsWith(`${name}/`)) store.delete(key);
    if (/workloadIdentityPools\/[^/]+$/.test(name)) this.deleted.add(name);
    return ANSWERED_BY_OPERATION.test(name) ? done() : {};
  }

  nameOfNew({ name: collection, query, body }) {
    if (body.accountId) return `${collection}/${body.accountId}@${this.project}.iam.gserviceaccount.com`;
    const id = [...query].find(([key]) => /(Id|_id)$/.test(key))?.[1] ?? body.roleId ?? body.name ?? `${++this.ids}`;
    return id.startsWith("projects/") ? id : `${collection}/${id}`;
  }

  /** Adds what the service would. */
  completed(name, resource) {
    const [collection, id] = name.split("/").slice(-2);
    const more = {
      serviceAccounts: () => ({ email: id, projectId: this.project, uniqueId: `10000000000000000${++this.ids}` }),
      functions: () => ({
        state: "ACTIVE",
        serviceConfig: {
          ...resource.serviceConfig,
          uri: `https://${id}.a.run.app`,
          environmentVariables: { ...resource.serviceConfig.environmentVariables, LOG_EXECUTION_ID: "true" },
        },
      }),
      fields: () => ({ ttlConfig: resource.ttlConfig ? { state: "ACTIVE" } : undefined }),
      jobs: () => ({ state: "ENABLED" }),
      workloadIdentityPools: () => ({ state: "ACTIVE" }),
      providers: () => ({ state: "ACTIVE" }),
    }[collection];
    if (name.includes("/metrics/")) return resource;
    const shown = NAMED_BY_NUMBER.test(name) ? name.replace(this.project, PROJECT_NUMBER) : name;
    return { ...resource, ...more?.(), name: shown };
  }

  async storage(method, url, headers, bytes) {
    const [, bucket, objects, object] = /\/b(?:\/([^/]+)(\/o)?(?:\/([^/]+))?)?$/.exec(url.pathname) ?? [];
    const name = ["buckets", bucket, object && "objects", object].filter(Boolean).join("/");
    if (url.pathname.endsWith("anywhereCaches/") || url.pathname.endsWith("anywhereCaches")) return {};
    if (method === "DELETE") return this.remove(name);
    if (method === "GET")
      return objects && !object
        ? { items: this.all("objects").filter((each) => each.bucket === bucket) }
        : this.get(name);
    if (!bucket) {
      const body = JSON.parse(bytes);
      const created = { ...body, id: body.name, location: body.location.toUpperCase(), projectNumber: PROJECT_NUMBER };
      return this.resources.set(`buckets/${body.name}`, created) && created;
    }
    const [, described, content] = bytes
      .toString("latin1")
      .split(`--${/boundary=(.*)/.exec(headers["content-type"])[1]}`);
    const [metadata, zip] = [described, content].map((part) =>
      Buffer.from(part.slice(part.indexOf("\r\n\r\n") + 4, -2), "latin1"),
    );
    const stored = {
      name: url.searchParams.get("name"),
      ...JSON.parse(metadata),
      bucket,
      generation: `${++this.ids}`,
      md5Hash: createHash("md5").update(zip).digest("base64"),
    };
    this.resources.set(`${name}/objects/${stored.name}`, Object.defineProperty(stored, "bytes", { value: zip }));
    return stored;
  }

  // The rest are the APIs' custom verbs.

  batchEnable({ body }) {
    for (const id of body.serviceIds) this.enabled.add(id.split(".")[0]);
    return done();
  }

  enable({ name }) {
    return name.includes("/services/")
      ? this.batchEnable({ body: { serviceIds: [name.split("/").at(-1)] } })
      : this.get(name);
  }

  listAttestationRules() {
    return {};
  }

  resume({ name }) {
    return this.get(name);
  }

  generateServiceAgents({ name }) {
    this.agents.add(agentOf(`gcp-sa-${/(\w+)\.googleapis/.exec(name)[1]}`));
    return done();
  }

  getIamPolicy({ name }) {
    return this.iam.policies.get(name) ?? { etag: "" };
  }

  setIamPolicy(call) {
    const {
      name,
      body: { policy },
    } = call;
    const known = [...this.agents, ...this.all("serviceAccounts").map(({ email }) => `serviceAccount:${email}`)];
    const before = this.getIamPolicy(call);
    const membersOf = ({ bindings = [] }) => bindings.flatMap(({ members = [] }) => members);
    const unknown = membersOf(policy).find(
      (each) => each.endsWith("gserviceaccount.com") && ![...known, ...membersOf(before)].includes(each),
    );
    if (unknown) throw new Refused(400, `there is no ${unknown}`);
    if ((policy.etag ?? "") !== before.etag) throw new Refused(409, "the policy has changed");
    return this.iam.policies.set(name, { ...policy, etag: btoa(`${++this.ids}`) }).get(name);
  }

  versionsOf(secret) {
    return this.all("versions").filter(({ name }) => this.byId(name).startsWith(`${this.byId(secret)}/`));
  }

  async addVersion({ name, body }) {
    if (!body.payload?.data) throw new Refused(400, "the payload is empty");
    const id = `/versions/${this.versionsOf(name).length + 1}`;
    const version = { name: this.get(name).name + id, state: "ENABLED", clientSpecifiedPayloadChecksum: true };
    this.resources.set(name + id, Object.defineProperty(version, "data", { value: body.payload.data }));
    await this.runtime.put(name + id, version, true);
    return version;
  }

  /** `latest` is the newest version, even if that has been destroyed. */
  access({ name }, member) {
    const [secret, id] = name.split("/versions/");
    if (member !== "operator") this.iam.require(member, "secretmanager.versions.access", this.byId(secret));
    const version = this.get(id === "latest" ? `${secret}/versions/${this.versionsOf(secret).length}` : name);
    if (version.state !== "ENABLED") throw new Refused(400, `${version.name} is ${version.state}`);
    return { name: version.name, payload: { data: Buffer.from(version.data, "base64").toString("base64") } };
  }

  destroy({ name }) {
    return Object.assign(this.get(name), { state: "DESTROYED" });
  }

  write({ body }, member) {
    this.iam.require(member, "logging.logEntries.create", this.iam.project);
    this.logEntries.push(...body.entries);
    return {};
  }

  async restore({ name: collection, body }) {
    const name = `${collection}/${body.databaseId}`;
    await this.runtime.restore(body.backup, body.databaseId);
    this.resources.set(name, { name });
    return done({ name });
  }
}

/** Some APIs wrap the resource in an object of one key, and name the fields to change in a mask. */
function edited(resource, { query, body }, isNew) {
  const { updateMask = query.get("updateMask") } = body;
  const fields = body.serviceAccount ?? body.role ?? (body.updateMask && (body.subscription ?? body.topic)) ?? body;
  if (isNew || !updateMask) return { ...resource, ...fields };
  for (const [key] of updateMask.split(",").map((path) => camel(path).split("."))) resource[key] = fields[key];
  return resource;
}
