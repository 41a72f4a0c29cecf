/**
 * The cluster records: which clusters the ledger serves, under which names and in which spaces. They share one
 * document, so that one commit decides between two configs that claim the same name, or give one cluster two names.
 */
import * as z from "zod";
import { compare } from "../base/text.ts";
import { decode } from "./documents.ts";
import { SCOPES } from "./members.ts";

const time = z.iso.datetime();

/** A `cluster` command that has begun and not ended. Its steps have the epochs from `epoch` on. */
const change = z.discriminatedUnion("command", [
  z.object({ command: z.literal(["move", "rename"]), epoch: z.int(), to: z.string() }),
  z.object({ command: z.literal("retire"), epoch: z.int(), reason: z.string() }),
]);
export type Change = z.infer<typeof change>;

/** A workload cluster that `run` has found by its Cluster object. It is no member of its space, and its `uid` is empty. */
const discovered = z.object({
  /** The `uid` of its management cluster's record. */
  management: z.string(),
  cluster: z.object({ namespace: z.string(), name: z.string(), uid: z.string() }),
  /** The UID of its own kube-system namespace. Until that has been read, nothing is withheld for it. */
  uid: z.string().optional(),
  /** It is `lost` once its Cluster is no longer selected, or has gone with no sign that its machines have. */
  state: z.enum(["active", "paused", "deleting", "lost"]),
});
export type Discovered = z.infer<typeof discovered>;

const clusterRecord = z.object({
  name: z.string(),
  /** The UID of its kube-system namespace, which is what tells one cluster from another. */
  uid: z.string(),
  space: z.string(),
  allowedSpaces: z.array(z.string()),
  scopes: z.record(z.string(), z.enum(SCOPES)),
  epoch: z.int(),
  formerNames: z.array(z.object({ name: z.string(), until: time })),
  /** Format 1 did not say which of a cluster's spaces was its own. The first config that names one of them decides. */
  isSpaceGuessed: z.literal(true).optional(),
  discovered: discovered.optional(),
  change: change.optional(),
  retired: z.object({ since: time, reason: z.string() }).optional(),
});
export type ClusterRecord = z.infer<typeof clusterRecord>;

const clusterRecords = z.object({
  /** The highest epoch given out. It rises whenever a cluster is registered or changes its shape. */
  epoch: z.int(),
  /**
   * Where the ledger was last in use. A copy has the original's location here, which is how it knows that it is one.
   */
  location: z.string().optional(),
  /** The ledger's incarnation. It rises when the location changes, and the clusters follow the highest. */
  generation: z.int().optional(),
  clusters: z.array(clusterRecord),
});
export type ClusterRecords = z.infer<typeof clusterRecords>;

/** The name of their document in the collection `meta`. */
export const CLUSTERS = "clusters";

export function parseClusters(text: string): ClusterRecords {
  return decode(clusterRecords, { id: CLUSTERS, body: text });
}

export function recordNamed({ clusters }: ClusterRecords, name: string): ClusterRecord | undefined {
  return clusters.find((record) => record.name === name);
}

/** The record of the cluster whose Cluster object stands for this one, if it was discovered. */
export function managementOf({ clusters }: ClusterRecords, { discovered }: ClusterRecord): ClusterRecord | undefined {
  return discovered && clusters.find(({ uid, retired }) => uid === discovered.management && !retired);
}

/** Adds a record, or puts it in the place of the one named `name`. It displaces a retired cluster of its own name. */
export function withRecord(records: ClusterRecords, record: ClusterRecord, name = record.name): ClusterRecords {
  const others = records.clusters.filter((each) => each.name !== name && each.name !== record.name);
  const clusters = [...others, record].sort((a, b) => compare(a.name, b.name));
  return { ...records, epoch: Math.max(records.epoch, record.epoch), clusters };
}

/** The command that began a change, and that finishes it. */
export function commandFor(name: string, change: Change): string {
  if (change.command === "retire") return `ipledger cluster retire ${name} --reason TEXT`;
  return `ipledger cluster ${change.command} ${name} ${change.command === "move" ? "--to " : ""}${change.to}`;
}

export type ClusterNames = Pick<ClusterRecord, "name" | "formerNames">;

/** History keeps the name that a cluster had when an allocation ended. `time` is undefined for one that has not. */
export function wasNamed(cluster: ClusterNames, name: string, time: string | undefined): boolean {
  const former = time === undefined ? undefined : cluster.formerNames.find(({ until }) => time <= until);
  return name === (former ?? cluster).name;
}
