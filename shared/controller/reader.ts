/** Reads a cluster: either the API server itself, or a snapshot of it. */

import { groupBy } from "../base/lists.ts";
import { memoized } from "../base/memoized.ts";
import { type Kube, KubeError, type KubeObject, nameOf, type Resource } from "../kube/index.ts";

export interface Reader extends Pick<Kube, "get" | "getIfServed"> {
  list(resource: Resource, options?: { namespace?: string }): Promise<KubeObject[]>;
}

export interface Snapshot extends Reader {
  /** The kinds that could not be listed, and that therefore count as empty. */
  unreadable: Map<Resource, KubeError>;
}

/**
 * Lists each kind once, when it is first needed, and answers every later read from that list. One object that the API
 * server cannot convert makes the list of its whole kind fail. For an `optional` kind, that must not stop the others.
 */
export function snapshotOf(source: Pick<Reader, "list">, optional: readonly Resource[] = []): Snapshot {
  const kinds = new Map<Resource, Promise<Map<string, KubeObject>>>();
  const unreadable = new Map<Resource, KubeError>();
  const listed = (resource: Resource): Promise<KubeObject[]> =>
    source.list(resource).catch((error: unknown) => {
      if (!optional.includes(resource) || !(error instanceof KubeError) || error.isUnreachable) throw error;
      unreadable.set(resource, error);
      return [];
    });
  const byName = (resource: Resource): Promise<Map<string, KubeObject>> => {
    const objects =
      kinds.get(resource) ??
      listed(resource).then((list) => new Map(list.map((object) => [nameOf(object.metadata), object])));
    kinds.set(resource, objects);
    return objects;
  };
  const get: Reader["get"] = async (resource, name) =>
    (await byName(resource)).get(resource.namespaced ? nameOf(name) : name.name);
  const byNamespace = memoized((objects: Map<string, KubeObject>) =>
    groupBy(objects.values(), ({ metadata }) => metadata.namespace),
  );
  const list: Reader["list"] = async (resource, { namespace } = {}) => {
    const objects = await byName(resource);
    return [...(namespace ? (byNamespace(objects).get(namespace) ?? []) : objects.values())];
  };
  return { get, getIfServed: get, list, unreadable };
}
