import * as z from "zod";
import type { Clock } from "../base/clock.ts";
import { Coalescer } from "../base/coalesce.ts";
import { messageOf } from "../base/errors.ts";
import { parse, parseJson } from "../base/schema.ts";
import { Slots } from "../base/slots.ts";
import { KubeError, NotServed, Outdated, statusFrom } from "./errors.ts";
import { type KubeObject, kubeObject, type Name, type Resource } from "./objects.ts";
import { MOST_PAGE_BYTES, PageSize } from "./page-size.ts";
import { Silence } from "./silence.ts";
import { Throttle } from "./throttle.ts";
import type { Request, Response, Transport } from "./transport.ts";

/** One namespace gets 32, which saturates an API server. All of them stay well below its default of 200 writes. */
export const REQUEST_SLOTS = 64;
const MOST_THROTTLED_TRIES = 4;

const discovery = z.object({ resources: z.array(z.object({ name: z.string() })) });
const page = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z.array(kubeObject),
});
const watchLine = z.object({
  type: z.enum(["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]),
  object: z.unknown(),
});
const bookmark = z.object({ metadata: z.object({ resourceVersion: z.string() }) });

export interface Page {
  items: KubeObject[];
  resourceVersion: string;
}

export type WatchEvent =
  | { type: "ADDED" | "MODIFIED" | "DELETED"; object: KubeObject; resourceVersion: string }
  | { type: "BOOKMARK"; resourceVersion: string };

export interface ListOptions {
  namespace?: string;
  limit?: number;
  fieldSelector?: string;
  labelSelector?: string;
}

/** A JSON merge patch. The client adds the precondition. */
export interface Patch {
  metadata?: Record<string, unknown>;
  [field: string]: unknown;
}

export interface PatchOptions {
  subresource?: "status";
  /** `uid` lets other fields change meanwhile, as a Node's do. The status subresource does not enforce it. */
  guard?: "resourceVersion" | "uid";
}

/** What the clients of one cluster share. */
class Shared {
  readonly versions = new Map<Resource, string>();
  readonly discoveries = new Coalescer<string>();
  readonly lists = new Coalescer<KubeObject[]>();
  readonly reads = new Coalescer<KubeObject | undefined>();
  readonly pageSizes = new Map<Resource, PageSize>();

  readonly silence: Silence;
  readonly throttle: Throttle;

  constructor(clock: Clock) {
    this.silence = new Silence(clock);
    this.throttle = new Throttle(clock);
  }
}

type NewObject = { metadata: Name & Record<string, unknown> } & Record<string, unknown>;

/** The few verbs that we use. Every write is conditional on the object that was read. */
export class Kube {
  private readonly slots = new Slots(REQUEST_SLOTS);
  /** By the monotonic clock: when this client last got an answer. */
  activeAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly transport: Transport,
    private readonly clock: Clock,
    private readonly shared: Shared = new Shared(clock),
    private readonly beforeWrite?: () => Promise<void>,
  ) {}

  get silence(): Silence {
    return this.shared.silence;
  }

  /**
   * A client of the same cluster with request slots of its own, so that no function waits for another. It awaits `check`
   * before it sends a write. If that throws, nothing is sent.
   */
  forFunction(check: () => Promise<void>): Kube {
    return new Kube(this.transport, this.clock, this.shared, check);
  }

  /** `group/version`, found by discovery. Throws NotServed. */
  async apiVersion(resource: Resource): Promise<string> {
    if (resource.needs) await this.apiVersion(resource.needs);
    if (resource.group === "") return "v1";
    return (
      this.shared.versions.get(resource) ??
      this.shared.discoveries.run(`${resource.plural}.${resource.group}`, () => this.discover(resource))
    );
  }

  async serves(resource: Resource): Promise<boolean> {
    try {
      await this.apiVersion(resource);
      return true;
    } catch (error) {
      if (error instanceof NotServed) return false;
      throw error;
    }
  }

  /** Undefined only on proof that the object is gone. Callers that ask at once, as for a pool, share a request. */
  async get(resource: Resource, name: Name): Promise<KubeObject | undefined> {
    const path = await this.pathOf(resource, name.namespace, name.name);
    return this.shared.reads.run(`${path} ${resource.alias}`, async () => {
      try {
        return objectIn(await this.send({ method: "GET", path }, resource), resource);
      } catch (error) {
        if (error instanceof KubeError && error.provesGone(name.name)) return undefined;
        throw error;
      }
    });
  }

  /** For a kind whose CRD may well be absent. */
  async getIfServed(resource: Resource, name: Name): Promise<KubeObject | undefined> {
    return this.ifServed(resource, () => this.get(resource, name));
  }

  async *pages(resource: Resource, options?: ListOptions): AsyncGenerator<Page> {
    const { namespace, limit, ...selectors } = { ...options, ...scopeOf(resource) };
    const apiVersion = await this.apiVersion(resource);
    const collection = await this.pathOf(resource, namespace);
    const size = this.shared.pageSizes.get(resource) ?? new PageSize();
    this.shared.pageSizes.set(resource, size);
    const read = async (next: string | undefined): Promise<z.infer<typeof page>> => {
      const count = limit ?? size.limit;
      const query = new URLSearchParams({ limit: `${count}`, ...selectors, ...(next && { continue: next }) });
      const mostBytes = count > 1 && !limit ? MOST_PAGE_BYTES : undefined;
      const { body, isTooLarge } = await this.exchange(
        { method: "GET", path: `${collection}?${query}`, mostBytes },
        resource,
      ).catch((error: unknown) => {
        if (error instanceof KubeError && (error.code === 0 || error.code === 504)) size.shrink();
        throw error;
      });
      if (isTooLarge) {
        size.shrink();
        return read(next);
      }
      const parsed = parseJson(page, body);
      if (!limit) size.noteArrival(parsed.items.length, body.length);
      return parsed;
    };
    let next: string | undefined;
    do {
      const { metadata, items } = await read(next);
      for (const item of items) {
        // The items of a built-in kind's list do not repeat their type.
        Object.assign(withAlias(item, resource), { apiVersion, kind: resource.kind });
        resource.trim?.(item);
      }
      yield { items, resourceVersion: metadata.resourceVersion };
      next = metadata.continue;
    } while (next);
  }

  /** Every object of a kind, and none when its CRD is absent. So never conclude from this that one is gone. */
  list(resource: Resource, options?: ListOptions): Promise<KubeObject[]> {
    return this.shared.lists.run(
      JSON.stringify([resource.group, resource.plural, resource.alias, scopeOf(resource), options]),
      async () => {
        const all = async (): Promise<KubeObject[]> => {
          const objects: KubeObject[] = [];
          for await (const { items } of this.pages(resource, options)) objects.push(...items);
          return objects;
        };
        return (await this.ifServed(resource, all)) ?? [];
      },
    );
  }

  async create(resource: Resource, body: NewObject): Promise<KubeObject> {
    const path = await this.pathOf(resource, body.metadata.namespace);
    const typed = { apiVersion: await this.apiVersion(resource), kind: resource.kind, ...body };
    return objectIn(await this.write({ method: "POST", path, body: typed }, resource, body.metadata.name), resource);
  }

  /**
   * Creates an object by server-side apply, because a role can allow that for one name and cannot so limit a POST. The
   * field manager is a new one, so where the object exists with other values this throws Outdated, as `create` does.
   */
  async createByName(resource: Resource, body: NewObject): Promise<KubeObject> {
    const { namespace, name } = body.metadata;
    const path = `${await this.pathOf(resource, namespace, name)}?fieldManager=ipledger-${this.clock.uniqueId()}`;
    const typed = { apiVersion: await this.apiVersion(resource), kind: resource.kind, ...body };
    return objectIn(await this.write({ method: "PATCH", path, body: typed, isApply: true }, resource, name), resource);
  }

  async patch(
    resource: Resource,
    { metadata }: KubeObject,
    patch: Patch,
    options: PatchOptions = {},
  ): Promise<KubeObject> {
    const { subresource, guard = "resourceVersion" } = options;
    const path =
      (await this.pathOf(resource, metadata.namespace, metadata.name)) + (subresource ? `/${subresource}` : "");
    // After an etcd restore resource versions are issued a second time, so the UID goes along in any case.
    const body = { ...patch, metadata: { ...patch.metadata, uid: metadata.uid, [guard]: metadata[guard] } };
    return objectIn(await this.write({ method: "PATCH", path, body }, resource, metadata.name), resource);
  }

  async delete(resource: Resource, { metadata }: KubeObject): Promise<void> {
    const path = await this.pathOf(resource, metadata.namespace, metadata.name);
    const preconditions = { uid: metadata.uid, resourceVersion: metadata.resourceVersion };
    await this.write({ method: "DELETE", path, body: { preconditions } }, resource, metadata.name);
  }

  /** Ends when the server closes the watch. An error inside the stream is thrown like one in the HTTP status. */
  async *watch(resource: Resource, from: string, seconds: number, signal: AbortSignal): AsyncGenerator<WatchEvent> {
    const { namespace, ...selectors } = scopeOf(resource);
    const query = new URLSearchParams({
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: from,
      timeoutSeconds: `${seconds}`,
      ...selectors,
    });
    const request: Request = { method: "GET", path: `${await this.pathOf(resource, namespace)}?${query}` };
    const { throttle } = this.shared;
    if (throttle.waitFor(request) > 0) await throttle.wait(request, this.clock.monotonic(), signal);
    const { status, lines, retryAfterSeconds } = await this.transport.stream(request.path, signal);
    if (status !== 200) {
      this.noteRefusal(request, status, retryAfterSeconds);
      let body = "";
      for await (const line of lines) body += line;
      throw this.failure(request, status, body, resource);
    }
    for await (const line of lines) {
      const { type, object } = parseJson(watchLine, line);
      if (type === "ERROR") {
        const failure = statusFrom(JSON.stringify(object));
        this.noteRefusal(request, failure.code, failure.details.retryAfterSeconds);
        throw new KubeError(request, failure.code, failure);
      }
      if (type === "BOOKMARK") {
        yield { type, resourceVersion: parse(bookmark, object).metadata.resourceVersion };
      } else {
        const parsed = withAlias(parse(kubeObject, object), resource);
        yield { type, object: parsed, resourceVersion: parsed.metadata.resourceVersion };
      }
    }
  }

  /** Sends any request, waits out throttling, and returns the body of a success. */
  async send(request: Request, resource?: Resource): Promise<string> {
    return (await this.exchange(request, resource)).body;
  }

  private async exchange(request: Request, resource?: Resource): Promise<Response> {
    const namespace = /\/namespaces\/([^/]+)\//.exec(request.path)?.[1] ?? "";
    const attempt = async (): Promise<Response> => {
      if (request.method !== "GET") await this.beforeWrite?.();
      return this.silence
        .observe(request, { namespace, kind: resource?.kind }, this.transport.send(request))
        .catch((error: unknown) => {
          throw new KubeError(request, 0, { ...statusFrom(""), message: messageOf(error) });
        });
    };
    const [{ throttle }, since] = [this.shared, this.clock.monotonic()];
    for (let tries = 1; ; tries++) {
      if (throttle.waitFor(request) > 0) await throttle.wait(request, since);
      const response = await this.slots.run(namespace, attempt);
      this.activeAt = this.clock.monotonic();
      if (response.status < 300) return response;
      this.noteRefusal(request, response.status, response.retryAfterSeconds);
      if (response.status !== 429 || tries === MOST_THROTTLED_TRIES)
        throw this.failure(request, response.status, response.body, resource);
    }
  }

  /** A server that is starting or shutting down also says when to come back. */
  private noteRefusal(request: Request, code: number, retryAfterSeconds = code === 429 ? 1 : 0): void {
    if (retryAfterSeconds > 0) this.shared.throttle.note(request, retryAfterSeconds);
  }

  /** The CRD may also have been deleted since its version was discovered, which shows as a 404. */
  private async ifServed<T>(resource: Resource, read: () => Promise<T>): Promise<T | undefined> {
    try {
      return (await this.serves(resource)) ? await read() : undefined;
    } catch (error) {
      const mayBeGone = error instanceof NotServed || (error instanceof KubeError && error.code === 404);
      if (mayBeGone && !(await this.serves(resource))) return undefined;
      throw error;
    }
  }

  private async write(request: Request, resource: Resource, name: string): Promise<string> {
    try {
      return await this.send(request, resource);
    } catch (error) {
      if (!(error instanceof KubeError)) throw error;
      const wrongUid = error.code === 422 && error.status.message.includes("metadata.uid");
      const gone = request.method !== "POST" && error.provesGone(name);
      throw error.code === 409 || wrongUid || gone ? new Outdated(error.message) : error;
    }
  }

  private failure(request: Request, code: number, body: string, resource?: Resource): KubeError {
    const status = statusFrom(body);
    // The version may have stopped being served.
    if (resource && code === 404 && !status.details.name) this.shared.versions.delete(resource);
    return new KubeError(request, code, status);
  }

  private async discover(resource: Resource): Promise<string> {
    for (const version of resource.versions) {
      const apiVersion = `${resource.group}/${version}`;
      try {
        const { resources } = parseJson(discovery, await this.send({ method: "GET", path: `/apis/${apiVersion}` }));
        if (!resources.some(({ name }) => name === resource.plural)) continue;
        this.shared.versions.set(resource, apiVersion);
        return apiVersion;
      } catch (error) {
        if (!(error instanceof KubeError && error.code === 404)) throw error;
      }
    }
    throw new NotServed(
      `the cluster does not serve ${resource.plural}.${resource.group} at ${resource.versions.join(" or ")}`,
    );
  }

  private async pathOf(resource: Resource, namespace?: string, name?: string): Promise<string> {
    const root = `/${resource.group ? "apis" : "api"}/${await this.apiVersion(resource)}`;
    const scope = resource.namespaced && namespace ? `/namespaces/${encodeURIComponent(namespace)}` : "";
    return `${root}${scope}/${resource.plural}${name === undefined ? "" : `/${encodeURIComponent(name)}`}`;
  }
}

function objectIn(body: string, resource: Resource): KubeObject {
  return withAlias(parseJson(kubeObject, body), resource);
}

function withAlias(object: KubeObject, { alias }: Resource): KubeObject {
  return alias === object.alias ? object : Object.assign(object, { alias });
}

function scopeOf({ only, labelSelector }: Resource): Omit<ListOptions, "limit"> {
  if (labelSelector) return { labelSelector };
  return only ? { namespace: only.namespace, fieldSelector: `metadata.name=${only.name}` } : {};
}
