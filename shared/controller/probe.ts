/**
 * A probe goes the way of a claim, to prove that each hop works. All the probes of a cluster are entries in one
 * ConfigMap, so that a role can grant them by name. A probe's key is `FUNCTION.TRACE`, and has up to three entries:
 *
 * - `KEY.request`, which `ipledger verify` writes. It is the only one that wakes the forwarder.
 * - `KEY.forwarder`, in which the forwarder says that it has seen the request, and then what became of its message.
 * - `KEY.function`, in which the function says what it found.
 */
import * as z from "zod";
import { ifValid } from "../base/errors.ts";
import { parse, parseJson } from "../base/schema.ts";
import { CONFIG_MAP, type Kube, type KubeObject, type Permission } from "../kube/index.ts";
import { problem } from "../ledger/index.ts";

/** The kind of a probe's message. Its name is the probe's trace. */
export const PROBE_KIND = "Probe";

/** Every cluster has the default namespace, and some allow no writes to kube-system. */
export const PROBE_PLACE = { namespace: "default", name: "ipledger-probe" };

export const PROBE_PERMISSIONS = {
  /** `get` and `create` are for `ipledger verify`, which may be run in the pod. */
  pod: { resource: CONFIG_MAP, verbs: ["get", "list", "watch", "create", "patch"], ...PROBE_PLACE },
  function: { resource: CONFIG_MAP, verbs: ["get", "patch"], ...PROBE_PLACE },
} satisfies Record<string, Permission>;

const ENTRIES = {
  request: z.object({ expires: z.iso.datetime() }),
  forwarder: z.object({
    /** Undefined when the function runs in the forwarder's own process. */
    topic: z.string().optional(),
    isSent: z.boolean(),
    /** The kinds that the function needs, and whose CRDs are missing. */
    notServed: z.array(z.string()).optional(),
    problem: problem.optional(),
  }),
  function: z.object({
    version: z.string(),
    config: z.string(),
    /** Where it has committed to, if it has a ledger. */
    ledger: z.string().optional(),
    problem: problem.optional(),
  }),
};

export type Entries = { [Writer in keyof typeof ENTRIES]?: z.infer<(typeof ENTRIES)[Writer]> };

export interface ProbeId {
  function: string;
  trace: string;
}

const KEY = /^([-a-z0-9]+)\.([0-9a-f]{32})\.\w+$/;
const configMapData = z.object({ data: z.record(z.string(), z.string()).default({}) });

function keyOf(id: ProbeId, writer: string): string {
  return `${id.function}.${id.trace}.${writer}`;
}

export function probesIn(configMap: KubeObject): ProbeId[] {
  const matches = Object.keys(parse(configMapData, configMap).data).map((key) => KEY.exec(key) ?? []);
  return [
    ...new Map(
      matches.flatMap(([, name, trace]) => (name && trace ? [[trace, { function: name, trace }]] : [])),
    ).values(),
  ];
}

/** An entry that cannot be read counts as absent. */
export function entriesOf(configMap: KubeObject, id: ProbeId): Entries {
  const { data } = parse(configMapData, configMap);
  const read = <T>(writer: string, schema: z.ZodType<T>): T | undefined =>
    ifValid(() => parseJson(schema, data[keyOf(id, writer)] ?? ""));
  return {
    request: read("request", ENTRIES.request),
    forwarder: read("forwarder", ENTRIES.forwarder),
    function: read("function", ENTRIES.function),
  };
}

/** The data of a merge patch that writes these entries or, given none, removes all those of the probe. */
export function dataFor(id: ProbeId, entries?: Entries): Record<string, string | null> {
  return Object.fromEntries(
    entries
      ? Object.entries(entries).map(([writer, entry]) => [keyOf(id, writer), JSON.stringify(entry)])
      : Object.keys(ENTRIES).map((writer) => [keyOf(id, writer), null]),
  );
}

/** Each writer has keys of its own, so the patch need not be conditional on what the others have written. */
export function patchProbes(
  kube: Kube,
  configMap: KubeObject,
  data: Record<string, string | null>,
): Promise<KubeObject> {
  return kube.patch(CONFIG_MAP, configMap, { data }, { guard: "uid" });
}
