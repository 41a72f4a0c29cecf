/**
 * The allocation lock: one conditional commit over a space and the owners that change it.
 *
 * Guarantees: a change lands only if every space that it read is as it was when the change was decided, and each of its
 * owners is as it was when the caller read it (the fence). A process can change nothing if, since it last checked, its
 * cluster has been moved, renamed or retired, or `independentPools` has been switched. Changes that arrive while a
 * commit is in flight share the next one.
 * Assumes: the store's commit is atomic, and its reads are strongly consistent.
 */

import { backoff, pause } from "../base/clock.ts";
import { InputError } from "../base/errors.ts";
import {
  describeOwner,
  documentId,
  historyWrite,
  type OwnerDocument,
  ownerId,
  ownerWrite,
  spaceWrite,
} from "./documents.ts";
import { Draft, type Workspace } from "./draft.ts";
import { Fenced, LedgerUnavailable, MembershipChanged } from "./errors.ts";
import { isOutdated, type SeenEpoch } from "./members.ts";
import type { Records } from "./records.ts";
import { gateOf, isPoolSpace, poolSpacesOf, type Space } from "./space.ts";
import { bytesOf, MOST_BYTES_IN_A_BATCH, MOST_BYTES_IN_A_COMMIT, type Read, type Write } from "./store.ts";

/** One full batch. With a history document each, it stays below the 500 writes that Firestore long allowed in a commit. */
export const OWNERS_AT_ONCE = 200;
/** Inside a function's timeout: a change must not outlive the request that is waiting for it. */
const CHANGE_DEADLINE_MS = 45_000;

/** An owner's document as it was read. The committer moves it forward when a change lands. */
export interface OwnerSnapshot {
  document: OwnerDocument;
  version: string | undefined;
  /** Absent for an operator's command, which may change an owner whatever has become of its cluster. */
  seen?: SeenEpoch;
}

interface Change {
  owners: readonly OwnerSnapshot[];
  deadline: number;
  decide(drafts: Draft[], workspace: Workspace): unknown;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

interface Decided {
  settle(): void;
  written: { owner: OwnerSnapshot; document: OwnerDocument; write: Write }[];
  history: Write[];
  bytes: number;
}

export class Committer {
  /** By space. A space has an entry exactly while its loop is running. */
  private readonly queues = new Map<string, Change[]>();

  constructor(
    private readonly records: Records,
    private readonly options: Workspace["options"],
  ) {}

  /** `decide` gets a draft for each owner. It may run several times, so it must have no other effect. */
  submit<T>(
    space: string,
    owners: readonly OwnerSnapshot[],
    decide: (drafts: Draft[], workspace: Workspace) => T,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.options.clock.monotonic() + CHANGE_DEADLINE_MS;
      const change: Change = { owners, deadline, decide, resolve, reject };
      const queue = this.queues.get(space);
      if (queue) queue.push(change);
      else void this.drain(space, [change]);
    });
  }

  private async drain(space: string, queue: Change[]): Promise<void> {
    const { clock } = this.options;
    this.queues.set(space, queue);
    let losers: Change[] = [];
    for (let losses = 0; queue.length + losers.length > 0; losses = losers.length > 0 ? losses + 1 : 0) {
      let batch = losers;
      try {
        if (losers.length > 0) {
          await pause(clock, backoff(clock, losses - 1, 20, 500));
          batch = await this.withoutFenced(losers);
        }
        const [stored, gate] = await Promise.all([this.records.space(space), this.records.space(gateOf(space))]);
        batch = fill(batch, queue);
        const heedsPools = stored.pools === "merging" || (gate.name === space && batch.some(isReservation));
        const pools = heedsPools ? await this.records.spacesUnder(poolSpacesOf(space)) : [];
        losers = (await this.commit(batch, queue, stored, gate, pools)) ? [] : batch;
      } catch (error) {
        for (const change of [...batch, ...queue.splice(0)]) change.reject(error);
        losers = [];
      }
    }
    this.queues.delete(space);
  }

  /** Returns false when the batch must be decided afresh. The changes that do not fit go back to the queue. */
  private async commit(batch: Change[], queue: Change[], stored: Space, gate: Space, pools: Space[]): Promise<boolean> {
    const [{ options }, { time }] = [this, this.records];
    const workspace: Workspace = { space: stored, gate, pools, time, options };
    const decided = this.decideWhatFits(batch, workspace);
    queue.unshift(...batch.splice(decided.length));
    const written = decided.flatMap((each) => each.written);
    const writes = [...written.map(({ write }) => write), ...decided.flatMap((each) => each.history)];
    if (workspace.space !== stored) writes.push(spaceWrite(workspace.space.toDocument(time), stored.version));
    // A commit in the gate cannot be conditional on a pool's space of which it does not know. So a new one changes the gate.
    if (workspace.space !== stored && isPoolSpace(stored.name) && (!stored.version || !gate.pools))
      writes.push(spaceWrite(gate.with({ pools: gate.pools ?? "merging" }).toDocument(time), gate.version));
    const reads = [stored, ...(gate.name === stored.name ? pools : [gate])]
      .map(({ name, version }): Read => ({ collection: "spaces", id: documentId(name), expected: version }))
      .filter(({ id }) => !writes.some((write) => write.collection === "spaces" && write.id === id));
    const versions = writes.length === 0 ? [] : await this.records.commit(writes, reads);
    if (versions === "conflict") return false;
    for (const [i, { owner, document }] of written.entries()) Object.assign(owner, { document, version: versions[i] });
    for (const each of decided) each.settle();
    return true;
  }

  private decideWhatFits(batch: readonly Change[], workspace: Workspace): Decided[] {
    const fitting: Decided[] = [];
    let bytes = 0;
    for (const change of batch) {
      const before = workspace.space;
      const decided = this.decide(change, workspace);
      bytes += decided.bytes;
      if (bytes > MOST_BYTES_IN_A_BATCH && fitting.length > 0) {
        workspace.space = before;
        break;
      }
      fitting.push(decided);
    }
    return fitting;
  }

  private decide(change: Change, workspace: Workspace): Decided {
    const before = workspace.space;
    try {
      if (change.owners.some(({ seen }) => seen && isOutdated(workspace.gate, seen)))
        throw new MembershipChanged(`the clusters of space ${workspace.gate.name} have just changed: try again`);
      const drafts = change.owners.map((owner) => ({ owner, draft: new Draft(owner.document, workspace) }));
      const result = change.decide(
        drafts.map(({ draft }) => draft),
        workspace,
      );
      const written = drafts.flatMap(({ owner, draft }) => {
        const document = draft.toDocument();
        return document ? [{ owner, document, write: ownerWrite(document, owner.version) }] : [];
      });
      const ended = drafts.flatMap(({ draft }) => draft.ended);
      const history = ended.map((tenure) => historyWrite(tenure, this.options.historyDays));
      const bytes = bytesOf(written.map(({ write }) => write)) + bytesOf(history);
      if (bytes > MOST_BYTES_IN_A_COMMIT)
        throw new InputError(
          `this would write more than ${MOST_BYTES_IN_A_COMMIT / 1e6} MB in one commit: do it in parts`,
        );
      return { settle: () => change.resolve(result), written, history, bytes };
    } catch (error) {
      workspace.space = before;
      // A refusal may be due to an earlier change of this batch, so it too stands only if the batch lands. And the last
      // address may have gone to this very owner, by way of another instance, so it is fenced like a write.
      const settle = (): void => void this.withoutFenced([change]).then(() => change.reject(error), change.reject);
      return { settle, written: [], history: [], bytes: 0 };
    }
  }

  /**
   * Rejects the changes whose owners have moved on. That includes our own commit coming back as a conflict: its caller
   * starts again, and finds what it holds.
   */
  private async withoutFenced(batch: Change[]): Promise<Change[]> {
    const seen = await Promise.all(
      batch.map(async (change) => {
        try {
          await Promise.all(change.owners.map((owner) => this.confirm(owner)));
          if (this.options.clock.monotonic() < change.deadline) return [change];
          throw new LedgerUnavailable("the ledger is too busy: every commit lost to another");
        } catch (error) {
          change.reject(error);
          return [];
        }
      }),
    );
    return seen.flat();
  }

  async confirm({ document, version }: OwnerSnapshot): Promise<void> {
    const stored = await this.records.get({ collection: "owners", id: ownerId(document.key) });
    if (stored?.version !== version) throw new Fenced(`${describeOwner(document.key)} changed in the ledger`);
  }
}

/** A plain reservation is its own owner, and no function serves it. */
function isReservation({ owners }: Change): boolean {
  return owners[0]?.document.function === "";
}

/** Moves changes from the queue into the batch, at most one an owner. */
function fill(batch: readonly Change[], queue: Change[]): Change[] {
  const idsOf = (change: Change): string[] => change.owners.map(({ document }) => ownerId(document.key));
  const filled = [...batch];
  const present = new Set(batch.flatMap(idsOf));
  for (const change of queue.splice(0)) {
    const ids = idsOf(change);
    if (filled.length >= OWNERS_AT_ONCE || ids.some((id) => present.has(id))) {
      queue.push(change);
    } else {
      filled.push(change);
      for (const id of ids) present.add(id);
    }
  }
  return filled;
}
