import type { V1OwnerReference } from "@kubernetes/client-node";
import * as z from "zod";
import { compare } from "../base/text.ts";

/** A kind of object, and the versions of it that we can speak, the preferred one first. */
export interface Resource {
  group: string;
  versions: readonly string[];
  kind: string;
  plural: string;
  namespaced: boolean;
  /** What messages, logs and the ledger call the kind, where its function has another kind of the same name. */
  alias?: string;
  /** Set if we read only this one object of the kind. A role can then grant the reads by name. */
  only?: Required<Name>;
  /** Set if lists and watches have only the objects with this label. */
  labelSelector?: string;
  /** Set if it is of use only in a cluster that has this other kind. Elsewhere it counts as not served, and needs no rights. */
  needs?: Resource;
  /** Drops, from each object of a list, what is large and is never read from a list. */
  trim?(object: KubeObject): void;
}

/** One rule of a role. */
export interface Permission {
  resource: Resource;
  verbs: string[];
  subresource?: string;
  namespace?: string;
  name?: string;
}

export interface Name {
  namespace?: string;
  name: string;
}

const strings = z.record(z.string(), z.string());

const ownerReference: z.ZodType<V1OwnerReference> = z.object({
  apiVersion: z.string(),
  kind: z.string(),
  name: z.string(),
  uid: z.string(),
  controller: z.boolean().optional(),
  blockOwnerDeletion: z.boolean().optional(),
});

export type { V1OwnerReference as OwnerReference };

/** What the API server guarantees of every object. Each function parses the rest with a schema of its own. */
export const kubeObject = z.looseObject({
  apiVersion: z.string().default(""),
  kind: z.string().default(""),
  /** The client copies it from the Resource by which the object was read. */
  alias: z.string().optional().catch(undefined),
  metadata: z.object({
    name: z.string(),
    namespace: z.string().optional(),
    uid: z.string(),
    resourceVersion: z.string(),
    generation: z.number().optional(),
    creationTimestamp: z.string(),
    deletionTimestamp: z.string().optional(),
    labels: strings.default({}),
    annotations: strings.default({}),
    finalizers: z.array(z.string()).default([]),
    ownerReferences: z.array(ownerReference).default([]),
  }),
});
export type KubeObject = z.infer<typeof kubeObject>;

function core(kind: string, plural: string, namespaced: boolean): Resource {
  return { group: "", versions: ["v1"], kind, plural, namespaced };
}

export const CONFIG_MAP = core("ConfigMap", "configmaps", true);
export const EVENT = core("Event", "events", true);
export const NAMESPACE = core("Namespace", "namespaces", false);
export const SECRET = core("Secret", "secrets", true);
export const NODE: Resource = { ...core("Node", "nodes", false), trim: trimNode };

const nodeStatus = z.object({ addresses: z.unknown().optional(), conditions: z.unknown().optional() }).optional();

/** Most of a Node is its list of images. */
function trimNode(node: KubeObject): void {
  node.status = nodeStatus.safeParse(node.status).data;
}

/** The `kind` of a reference to an object, or to any object of a resource. */
export function refKindOf({ alias, kind }: { alias?: string; kind: string }): string {
  return alias ?? kind;
}

export function isTerminating(object: KubeObject): boolean {
  return object.metadata.deletionTimestamp !== undefined;
}

export function nameOf({ namespace, name }: Name): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function oldestFirst({ metadata: a }: KubeObject, { metadata: b }: KubeObject): number {
  return compare(a.creationTimestamp, b.creationTimestamp) || compare(nameOf(a), nameOf(b));
}

/** As in `machines.cluster.x-k8s.io`. Several API groups have kinds of one name. */
export function pluralWithGroup({ plural, group }: Resource): string {
  return group ? `${plural}.${group}` : plural;
}
