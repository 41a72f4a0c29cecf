import * as z from "zod";
import { InputError } from "../base/errors.ts";
import { parseJson } from "../base/schema.ts";
import { type KubeObject, nameOf, type Resource, refKindOf } from "../kube/index.ts";

/** What a function is asked to reconcile. A message never has the object itself, which may hold credentials. */
export interface Ref {
  /** The kind's API group. Where it is left out, it is that of the kind which the function watches by this name. */
  group?: string;
  kind: string;
  namespace?: string;
  name: string;
  /** For a new object, in the process that watches it: the pool at which it takes its place in line. */
  queue?: Ref;
  /**
   * For a new object, in the process that watches it: the object as the watch brought it. It may take the place of a read only
   * if a write that is conditional on its version comes before any change to the ledger.
   */
  copy?: KubeObject;
}

export const SWEEP: Ref = { kind: "Sweep", name: "all" };

/** The longest reference is under 1,000 bytes. The rest is room for fields that a later release may add. */
const MOST_MESSAGE_BYTES = 4096;

// Kubernetes' own rule for names, which also keeps `..` out of a request's path.
const objectName = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$/, "is not a Kubernetes name");

const message = z.object({
  version: z.literal(1, "must be 1, the only version that this release reads"),
  group: objectName.or(z.literal("")).optional(),
  kind: z.string().regex(/^[A-Za-z][A-Za-z0-9]{0,62}$/, "is not a kind"),
  namespace: objectName.or(z.literal("")).optional(),
  name: objectName,
});

export function isObjectName(text: string): boolean {
  return objectName.safeParse(text).success;
}

export function encodeMessage({ group, kind, namespace, name }: Ref): string {
  return JSON.stringify({ version: 1, group, kind, namespace, name });
}

export function decodeMessage(text: string): Ref {
  if (text.length > MOST_MESSAGE_BYTES) throw new InputError(`is longer than ${MOST_MESSAGE_BYTES} bytes`);
  const { group, kind, namespace, name } = parseJson(message, text);
  return { group, kind, namespace: namespace || undefined, name };
}

/** Undefined for a kind that is no object's, such as a sweep's. */
export function watchOf<W extends { resource: Resource }>(kind: string, watches: readonly W[]): W | undefined {
  return watches.find(({ resource }) => refKindOf(resource) === kind);
}

export function refTo(object: KubeObject): Ref {
  return { kind: refKindOf(object), namespace: object.metadata.namespace, name: object.metadata.name };
}

/** `Kind/namespace/name`: a reference's identity, and its form in logs. */
export function refKey(ref: Ref): string {
  return `${ref.kind}/${nameOf(ref)}`;
}

export function distinctRefs(refs: readonly Ref[]): Ref[] {
  return [...new Map(refs.map((ref) => [refKey(ref), ref])).values()];
}
