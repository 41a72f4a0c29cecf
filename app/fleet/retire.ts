import { inventory } from "../../shared/allocation/index.ts";
import { isRecent } from "../../shared/base/clock.ts";
import { Failure, InputError, messageOf } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { refKey, snapshotOf } from "../../shared/controller/index.ts";
import { comparisonsOf } from "../../shared/fleet/behind.ts";
import { ownersOfCluster } from "../../shared/fleet/change.ts";
import { retireCluster, retiringRecord } from "../../shared/fleet/retire.ts";
import { allocationsOf, type ClusterRecord, gatesOf } from "../../shared/ledger/index.ts";
import { type Fleet, patientContext } from "../context.ts";
import { describeDiscovered, isWatched } from "../discovery/standing.ts";
import { nothingToDo, type Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { counted } from "../text.ts";

/** Two of the slowest sweep's periods. */
const RECENTLY_MS = 10 * 60_000;

type Freed = Record<"space" | "address" | "object" | "state", string>;

/** The result lists what is freed. It is undefined if the cluster has been retired already. */
export async function planClusterRetire(
  fleet: Fleet,
  name: string,
  reason: string,
): Promise<Plan<Freed[] | undefined>> {
  const { ledger } = fleet;
  const epoch = await requireOwnLedger(fleet);
  const records = await ledger.clusters();
  const record = retiringRecord(records, name);
  if (!record) return nothingToDo(undefined);
  if (record.discovered && !record.change && isWatched(fleet.config, records, record))
    throw new Failure(
      "Refused",
      `cluster ${name} is discovered through ${describeDiscovered(fleet.config, records, record)}. Its addresses come free when that is deleted`,
    );
  const warnings = record.change ? [] : await requireUnused(fleet, record);
  const result = allocationsOf(await ownersOfCluster(ledger, record)).map(
    ({ owner, allocation: { space, range, state } }) => ({ space, address: range, object: refKey(owner), state }),
  );
  const apply = async (): Promise<void> => {
    if (result.length > 0 && !record.change) await compareNeighbours(fleet, record);
    await retireCluster(ledger, name, reason, epoch);
  };
  const question = `Retire cluster ${name}, and free its ${counted(result.length, "address", "addresses")}? Make sure that its machines are gone.`;
  return { result, warnings, question, apply };
}

/** A cluster that the config still names must show that it has no address left. Any other gets a warning at most. */
async function requireUnused({ config, served, ledger }: Fleet, { name, uid }: ClusterRecord): Promise<string[]> {
  if (!config.clusters.some((cluster) => cluster.name === name)) {
    const last = Math.max(0, ...Object.values((await comparisonsOf({ ledger }, uid)).byFunction));
    const ago = counted(Math.ceil((ledger.now() - last) / 60_000), "minute");
    return isRecent(last, ledger.now(), RECENTLY_MS) ? [`cluster ${name} still answered ${ago} ago`] : [];
  }
  const advice = "If it is gone for good, take it out of the config first";
  const leaver = served.find(({ cluster }) => cluster.name === name);
  if (!leaver) throw new InputError(`--cluster names another cluster than ${name}`);
  const read = snapshotOf(leaver.kube);
  const entries = await Promise.all(
    leaver.workers.map(async (worker) => inventory(worker.parts.definition, await patientContext(worker), read)),
  ).catch((error: unknown) => {
    throw new Failure(
      "Unreachable",
      `cannot ask cluster ${name} whether it still has addresses: ${messageOf(error)}. ${advice}`,
    );
  });
  const living = entries.flat().map(({ ref }) => refKey(ref));
  if (living.length === 0) return [];
  throw new Failure("Refused", `cluster ${name} still has addresses, on ${listSome(living)}. ${advice}`);
}

/** `clusterctl move` may just have taken objects to a neighbour, whose addresses only the retiring cluster protects. */
async function compareNeighbours({ served }: Fleet, record: ClusterRecord): Promise<void> {
  const gates = gatesOf(record);
  for (const { cluster, workers } of served.filter((each) => each.cluster.name !== record.name)) {
    try {
      for (const { parts, preflight } of workers) {
        if (!gatesOf(cluster, parts.definition.name).some((gate) => gates.includes(gate))) continue;
        preflight.compareNextTime();
        await preflight.ensure();
      }
    } catch (error) {
      throw new Failure(
        "Unreachable",
        `nothing was freed, because cluster ${cluster.name} may have taken over some of the addresses, and cannot be asked: ${messageOf(error)}. If it is gone too, take it out of the config`,
      );
    }
  }
}
