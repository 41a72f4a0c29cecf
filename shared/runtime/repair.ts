/**
 * The ways in which the ledger and a cluster can disagree about one owner, and what is done about each.
 *
 * | The object                      | The ledger                        | Repair                                     |
 * |---------------------------------|-----------------------------------|--------------------------------------------|
 * | carries A                       | does not have A                   | adopt A                                    |
 * | carries A                       | has A for another owner           | adopt A as contested; renumber nobody      |
 * | carries A                       | has A for an earlier UID          | hand A over                                |
 * | carries A                       | has A quarantined for a namesake  | hand A over from that cluster              |
 * | carries A                       | has B for this UID                | adopt A, quarantine B                      |
 * | carries a block                 | has one address of it for this UID| adopt the block in that address's place    |
 * | carries A in space N            | has A in another space            | copy A to N, then release it there         |
 * | carries nothing                 | has A for this UID                | none here: the function finishes its write |
 * | carries nothing                 | has A for an earlier UID          | quarantine A                               |
 * | is back, with the same UID      | has A quarantined                 | lift the quarantine                        |
 * | is gone                         | has A                             | quarantine A                               |
 * | is gone, but a remnant carries A| does not have A                   | adopt A into quarantine                    |
 *
 * No row frees an address in the space where it is used: that takes positive evidence, which only `releaseAll`'s callers
 * and operators have.
 */
import { contains, formatRange, parseRange, type Range } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import {
  type Draft,
  describeOwner,
  type Holding,
  isSameOwner,
  type Owner,
  type OwnerKey,
  type Tenure,
} from "../ledger/index.ts";
import { checkTenure } from "./behind.ts";
import { movedTo } from "./carry.ts";
import type { Carried, Context } from "./function.ts";

/** What a fresh read of the cluster, made after the owner's, shows. */
export interface Presence {
  /** Undefined when the object is gone. */
  uid: string | undefined;
  carries: Carried[];
  /** The owner has one address at most, so carrying one disowns any other. */
  single?: boolean;
  /** The quarantine's note, if there is more to say than that the owner vanished. */
  whyGone?: string;
  /**
   * For a holding that is in two spaces: the one in which it is to stay, or undefined while addresses of its pool may
   * still be issued in the other. The default is the space in which the object carries it.
   */
  homeOf?(holding: Holding): Promise<string | undefined>;
}

export type Repair =
  | { action: "adopt"; space: string; carried: Carried }
  | { action: "copy"; space: string; carried: Carried; holding: Holding }
  | { action: "absorb"; space: string; holding: Holding }
  | { action: "hand-over"; space: string; carried: Carried; holding: Holding }
  | { action: "quarantine"; space: string; holding: Holding; note: string }
  | { action: "revive"; space: string; holding: Holding };

const VANISHED = "its owner vanished without releasing it";

export function matches(holding: Holding, carried: Carried): boolean {
  return holding.space === carried.space && holding.range === formatRange(carried.range);
}

/** Gives an unconfirmed address the space and size that the ledger has for it, if it has any. */
export function confirmedBy<T extends Carried>(holdings: readonly Holding[], carried: T): T {
  const around = carried.isUnconfirmed
    ? holdings.filter(({ range }) => contains(parseRange(range), carried.range))
    : [];
  const known = around.find(({ space }) => space === carried.space) ?? around[0];
  return known ? { ...carried, space: known.space, range: parseRange(known.range) } : carried;
}

/** Whether two holdings of one owner are one allocation, which is on its way from one space to another. */
export function areCopies(a: Holding, b: Holding): boolean {
  return a.space !== b.space && a.range === b.range && (a.tenure === b.tenure || a.pool === b.pool);
}

function planRepairs(holdings: readonly Holding[], { uid, single, whyGone, ...presence }: Presence): Repair[] {
  const carries = presence.carries.map((carried) => confirmedBy(holdings, carried));
  const repairs: Repair[] = [];
  for (const carried of carries.filter((each) => !holdings.some((holding) => matches(holding, each)))) {
    const { space, range, pool } = carried;
    const holding = holdings.find(
      (each) => each.uid === uid && each.state === "held" && each.pool === pool && each.range === formatRange(range),
    );
    repairs.push(holding ? { action: "copy", space, carried, holding } : { action: "adopt", space, carried });
  }
  let hasOne = holdings.some((holding) => holding.uid === uid && holding.state === "held");
  for (const holding of holdings) {
    const { space, state } = holding;
    const carried = carries.find((each) => matches(holding, each));
    const superseded =
      single && carries.length > 0 && carries.every(({ range }) => formatRange(range) !== holding.range);
    const isInside = (each: Carried): boolean =>
      each.space === space && contains(each.range, parseRange(holding.range));
    if (superseded && holding.uid === (uid ?? "") && carries.some(isInside)) {
      repairs.push({ action: "absorb", space, holding });
    } else if (uid !== undefined && holding.uid !== uid && carried) {
      repairs.push({ action: "hand-over", space, carried, holding });
    } else if (holding.uid !== uid || superseded) {
      const note = holding.uid === uid ? "its owner now carries another address" : (whyGone ?? VANISHED);
      if (state === "held") repairs.push({ action: "quarantine", space, holding, note });
    } else if (state === "quarantined" && (carried || !single || !hasOne)) {
      repairs.push({ action: "revive", space, holding });
      hasOne = true;
    }
  }
  return repairs;
}

function apply(draft: Draft, repair: Repair, uid: string | undefined): Holding | undefined {
  if (repair.action === "absorb") return void draft.release(repair.holding, "its owner has the whole block around it");
  if (repair.action === "copy") return draft.copy(repair.holding, repair.carried.nest);
  if (repair.action === "quarantine") return draft.amend(repair.holding, { state: "quarantined", note: repair.note });
  if (repair.action === "revive") return draft.amend(repair.holding, { state: "held", note: undefined });
  const { pool, nest, range } = repair.carried;
  if (repair.action === "adopt") {
    return draft.adopt(
      uid ? { uid, pool, nest } : { uid: "", pool, nest, state: "quarantined", note: VANISHED },
      range,
    );
  }
  draft.release(repair.holding, "handed over to its recreated owner");
  return draft.adopt({ uid: uid ?? "", pool, nest, detail: repair.holding.detail }, range, "handed-over");
}

/** Brings the ledger in line with one owner's object. It writes only the ledger, so it runs for paused objects too. */
export async function repairOwner(context: Context, owner: Owner, presence: Presence): Promise<Repair[]> {
  const repairs = planRepairs(owner.holdings, presence);
  for (const repair of repairs) {
    if (repair.action === "adopt") await checkTenure(context, owner, repair.carried);
    const repaired = await owner.change(repair.space, (draft) => apply(draft, repair, presence.uid));
    if (!repaired) continue;
    const { space, range, state, note } = repaired;
    const fields = { space, address: range };
    if (state === "held")
      context.log.write("info", `recorded ${range}`, { ...fields, outcome: "adopted", reason: "Adopted" });
    else
      context.log.write("warning", `quarantined ${range}: ${note}`, {
        ...fields,
        outcome: "quarantined",
        reason: "Quarantined",
      });
  }
  await finishMoves(owner, presence);
  for (const holding of owner.holdings) {
    if (repairs.length > 0 || holding.state === "quarantined") await completeHandover(context, owner, holding);
  }
  return repairs;
}

async function finishMoves(owner: Owner, { carries, homeOf }: Presence): Promise<void> {
  for (const holding of owner.holdings) {
    const copies = owner.holdings.filter((other) => areCopies(holding, other));
    if (copies.length === 0) continue;
    const home = homeOf
      ? await homeOf(holding)
      : carries.find((carried) => copies.some((copy) => matches(copy, carried)))?.space;
    if (home !== undefined && copies.some(({ space }) => space === home))
      await owner.change(holding.space, (draft) => draft.release(holding, movedTo(home)));
  }
}

/** The holdings that this very object may use. */
export function heldBy(owner: Owner, { metadata }: KubeObject): Holding[] {
  return owner.holdings.filter(({ uid, state }) => uid === metadata.uid && state === "held");
}

/** The holders of exactly this range, in other clusters, that have this owner's kind, namespace and name. */
async function namesakes(context: Context, key: OwnerKey, space: string, range: Range): Promise<Tenure[]> {
  return (await context.ledger.holdersOf(range, space)).filter(
    ({ owner, holding }) =>
      owner.cluster !== key.cluster &&
      isSameOwner({ ...owner, cluster: key.cluster }, key) &&
      holding.range === formatRange(range),
  );
}

/** Where one of two namesakes that share an address is quarantined and the other lives, the quarantine ends. */
async function completeHandover(context: Context, owner: Owner, holding: Holding): Promise<void> {
  const range = parseRange(holding.range);
  if (!holding.nests && !(await context.ledger.space(holding.space)).isContested(range)) return;
  for (const namesake of await namesakes(context, owner.key, holding.space, range)) {
    const other = await context.ledger.owner(namesake.owner, namesake.function);
    const theirs = other.holdings.find(({ tenure }) => tenure === namesake.holding.tenure);
    if (!theirs || theirs.state === holding.state) continue;
    const [heir, leaver, left] = holding.state === "held" ? [owner, other, theirs] : [other, owner, holding];
    await heir.changeWith(leaver, holding.space, (heirDraft, leaverDraft) => {
      // The heir must still hold it when this lands, or the release would free the address.
      heirDraft.fence();
      leaverDraft.release(left, `handed over to cluster ${heir.key.cluster}`);
    });
    if (leaver === owner) return;
  }
}

/**
 * Gives an owner the one address that it asks for: a free one, or one in quarantine for its namesake, here or in
 * another cluster of the space. `assign` makes the holding, or throws a Refusal.
 */
export async function assignOrInherit(
  context: Context,
  owner: Owner,
  space: string,
  range: Range,
  assign: (draft: Draft, origin: Holding["origin"]) => Holding,
): Promise<Holding> {
  const isWanted = (holding: Holding): boolean =>
    holding.state === "quarantined" && matches(holding, { space, range, pool: "" });
  const inherit = (mine: Draft, theirs: Draft, left: Holding): Holding => {
    theirs.release(left, `handed over to ${describeOwner(owner.key)}`);
    return assign(mine, "handed-over");
  };
  const earlier = owner.holdings.find(isWanted);
  if (earlier) return owner.change(space, (draft) => inherit(draft, draft, earlier));
  for (const namesake of await namesakes(context, owner.key, space, range)) {
    const other = await context.ledger.owner(namesake.owner, namesake.function);
    const left = other.holdings.find(isWanted);
    if (left) return owner.changeWith(other, space, (mine, theirs) => inherit(mine, theirs, left));
  }
  return owner.change(space, (draft) => assign(draft, "assigned"));
}
