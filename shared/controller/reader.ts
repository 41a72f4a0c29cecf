/** Reads a cluster: either the API server itself, or a snapshot of it. */
import { type Kube, type KubeObject, nameOf, type Resource } from "../kube/index.ts";

export interface Reader extends Pick<Kube, "get" | "getIfServed"> {
  list(resource: Resource, options?: { namespace?: string }): Promise<KubeObject[]>;
}

/** Lists each kind once, when it is first needed, and answers every later read from that list. */
export function snapshotOf(source: Pick<Reader, "list">): Reader {
  const kinds = new Map<Resource, Promise<Map<string, KubeObject>>>();
  const byName = (resource: Resource): Promise<Map<string, KubeObject>> => {
    const objects =
      kinds.get(resource) ??
      source.list(resource).then((list) => new Map(list.map((object) => [nameOf(object.metadata), object])));
    kinds.set(resource, objects);
    return objects;
  };
  const get: Reader["get"] = async (resource, name) =>
    (await byName(resource)).get(resource.namespaced ? nameOf(name) : name.name);
  const list: Reader["list"] = async (resource, { namespace } = {}) =>
    [...(await byName(resource)).values()].filter(({ metadata }) => !namespace || metadata.namespace === namespace);
  return { get, getIfServed: get, list };
}
