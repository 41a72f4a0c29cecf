import { mergePatch } from "../../app/dry-run.ts";
import { timestamp } from "../../shared/base/clock.ts";
import { memoized } from "../../shared/base/memoized.ts";

const PATH =
  /^\/(?:api\/v1|apis\/[^/]+\/[^/?]+)(?:\/namespaces\/([^/?]+)(?=\/))?(?:\/([^/?]+)(?:\/([^/?]+)(\/status)?)?)?(?:\?(.*))?$/;
const WITH_STATUS = [
  "ipaddressclaims",
  "ipallocations",
  "ipprefixes",
  "networkinstances",
  "inclusterippools",
  "networkclaims",
  "ipclaims",
  "metal3ippools",
];

/** Two of Metal3's kinds have the plurals of others, so they are stored under another. */
const partsOf = (path) =>
  PATH.exec(path.replace(/(?<=^\/apis\/ipam\.metal3\.io\/.*)(?=ippools|ipaddresses)/, "metal3"));
/** A stored object never changes. */
const textOf = memoized((object) => JSON.stringify(object));
const refusal = (status, reason, name, message = reason) => ({
  status,
  body: JSON.stringify({ code: status, reason, message, details: { name } }),
});

function selectorIn(query) {
  const [label, value] = new URLSearchParams(query).get("labelSelector")?.split("=") ?? [];
  return ({ metadata }) => !label || metadata.labels?.[label] === value;
}

/** An API server in memory: versions, preconditions, finalizers, the status subresource and watches. */
export class MemoryApiServer {
  version = 1;
  collections = new Map();
  log = [];
  watchers = [];

  constructor(plurals, now, name = "") {
    Object.assign(this, {
      now,
      name,
      discovery: JSON.stringify({ resources: plurals.map((plural) => ({ name: plural })) }),
    });
  }

  collection(plural) {
    if (!this.collections.has(plural)) this.collections.set(plural, new Map());
    return this.collections.get(plural);
  }

  answer({ method, path, body, isApply }) {
    const [, namespace, plural, name, subresource, query] = partsOf(path);
    if (!plural) return { status: 200, body: this.discovery };
    const objects = this.collection(plural);
    const key = `${namespace ?? ""}/${name ?? body?.metadata.name}`;
    const current = objects.get(key);
    const reply = (object) => ({ status: 200, body: textOf(object) });
    if (method === "GET" && !name) {
      const isSelected = selectorIn(query);
      const items = [...objects.values()].filter(
        (each) => (!namespace || each.metadata.namespace === namespace) && isSelected(each),
      );
      return { status: 200, body: `{"metadata":{"resourceVersion":"${this.version}"},"items":[${items.map(textOf)}]}` };
    }
    if (method === "POST" || isApply) {
      const agrees = ([field, value]) => (current.data[field] ?? value) === value;
      // A new field manager may add to what is there, and may change none of it.
      if (current && isApply && Object.entries(body.data).every(agrees))
        return this.answer({ method, path, body: { data: body.data } });
      if (current) return refusal(409, "AlreadyExists", body.metadata.name);
      const metadata = { namespace, uid: `${this.name}${this.version}`, creationTimestamp: timestamp(this.now()) };
      return reply(
        this.store(
          plural,
          key,
          mergePatch(mergePatch({}, body), { metadata, status: WITH_STATUS.includes(plural) ? null : undefined }),
          "ADDED",
        ),
      );
    }
    if (!current) return refusal(404, "NotFound", name);
    if (method === "GET") return reply(current);

    const { uid = current.metadata.uid, resourceVersion = current.metadata.resourceVersion } =
      body?.preconditions ?? body?.metadata ?? {};
    if (resourceVersion !== current.metadata.resourceVersion || (method === "DELETE" && uid !== current.metadata.uid))
      return refusal(409, "Conflict", name);
    if (uid !== current.metadata.uid && !subresource)
      return refusal(422, "Invalid", name, "metadata.uid: field is immutable");
    const { deletionTimestamp, finalizers = [] } = current.metadata;
    const identity = { uid: current.metadata.uid, resourceVersion: current.metadata.resourceVersion };
    const patch =
      method === "DELETE"
        ? { metadata: { deletionTimestamp: deletionTimestamp ?? timestamp(this.now()) } }
        : subresource
          ? { status: body.status }
          : { ...body, ...(WITH_STATUS.includes(plural) && { status: undefined }) };
    const next = mergePatch(mergePatch(current, patch), { metadata: identity });
    if (deletionTimestamp && next.metadata.finalizers?.some((each) => !finalizers.includes(each)))
      return refusal(422, "Invalid", name, "no new finalizers");
    if (JSON.stringify(next) === JSON.stringify(current)) return reply(current);
    return reply(
      this.store(
        plural,
        key,
        next,
        next.metadata.deletionTimestamp && !next.metadata.finalizers?.length ? "DELETED" : "MODIFIED",
      ),
    );
  }

  store(plural, key, object, type) {
    const before = this.collection(plural).get(key);
    const isEdited = JSON.stringify(before?.spec) !== JSON.stringify(object.spec);
    object.metadata = { ...object.metadata, resourceVersion: `${++this.version}` };
    if (plural === "networkclaims" && isEdited) object.metadata.generation = (before?.metadata.generation ?? 0) + 1;
    if (type === "DELETED") this.collection(plural).delete(key);
    else this.collection(plural).set(key, object);
    this.log.push({ plural, type, object });
    for (const wake of this.watchers.splice(0)) wake();
    return object;
  }

  /** `pace` is awaited before each event, and may throw to break the connection. So does `isBroken`. */
  async *watch(path, signal, pace, isBroken = () => false) {
    const [, , plural, , , query] = partsOf(path);
    for (let next = Number(new URLSearchParams(query).get("resourceVersion")) - 1; !signal.aborted; ) {
      if (next === this.log.length) await new Promise((wake) => this.watchers.push(wake));
      if (isBroken()) throw new Error("the API server has restarted");
      const event = this.log[next++];
      if (event.plural === plural && selectorIn(query)(event.object)) {
        await pace();
        yield JSON.stringify(event);
      }
    }
  }
}
