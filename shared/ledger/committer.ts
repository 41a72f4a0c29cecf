/**
 * The allocation lock: one conditional commit over a space, or a few, and the owners that change it.
 *
 * Guarantees: a change lands only if every space that it read is as it was when the change was decided, and each of its
 * owners is as it was when the caller read it (the fence). A process can change nothing if, since it last checked, its
 * cluster has been moved, renamed or retired, or `independentPools` has been switched. Changes that arrive while a
 * commit is in flight share the next one.
 * Assumes: the store's commit is atomic, and its reads are strongly consistent.
 */

import { pause } from "../base/clock.ts";
import { InputError } from "../base/errors.ts";
import { describeOwner, historyWrite, type OwnerDocument, ownerId, ownerWrite } from "./documents.ts";
import { Draft, type Workspace } from "./draft.ts";
import { Fenced, LedgerUnavailable, MembershipChanged } from "./errors.ts";
import { isOutdated, type SeenEpoch } from "./members.ts";
import { Pace } from "./pace.ts";
import type { Records } from "./records.ts";
import { gateOf, poolSpacesOf } from "./space.ts";
import { bytesOf, MOST_BYTES_IN_A_BATCH, MOST_BYTES_IN_A_COMMIT, type Write } from "./store.ts";
import { type Reading, Workspaces } from "./workspaces.ts";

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
  /** It waits in the queue of the first. */
  spaces: readonly string[];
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
  private readonly pace: Pace;

  constructor(
    private readonly records: Records,
    private readonly options: Workspace["options"],
  ) {
    this.pace = new Pace(options.clock);
  }

  /** `decide` gets a draft for each owner. It may run several times, so it must have no other effect. */
  submit<T>(
    spaces: string | readonly [string, ...string[]],
    owners: readonly OwnerSnapshot[],
    decide: (drafts: Draft[], workspace: Workspace) => T,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.options.clock.monotonic() + CHANGE_DEADLINE_MS;
      const [space, ...others] = typeof spaces === "string" ? [spaces] : spaces;
      const change: Change = { spaces: [space, ...others], owners, deadline, decide, resolve, reject };
      const queue = this.queues.get(space);
      if (queue) queue.push(change);
      else void this.drain(space, [change]);
    });
  }

  private async drain(space: string, queue: Change[]): Promise<void> {
    const { clock } = this.options;
    this.queues.set(space, queue);
    let losers: Change[] = [];
    while (queue.length + losers.length > 0) {
      let batch = losers;
      try {
        const waitMs = this.pace.waitMs(space);
        if (waitMs > 0) await pause(clock, waitMs);
        const beganAt = clock.monotonic();
        const first = await this.read(space, () => {
          batch = fill(batch, queue);
          return batch.some(isReservation);
        });
        const others = new Set(batch.flatMap(({ spaces }) => spaces).filter((each) => each !== space));
        const readings = [first, ...(await Promise.all([...others].map((each) => this.read(each))))];
        const workspaces = new Workspaces(readings, { time: this.records.time, options: this.options });
        const hasLanded = await this.commit(batch, queue, workspaces);
        const tookMs = clock.monotonic() - beganAt;
        losers = hasLanded ? [] : await this.withoutFenced(batch);
        if (hasLanded) this.pace.landed(first.stored);
        // A commit that has lost by one of its owners is no sign of a rival for the space.
        else if (losers.length === batch.length) this.pace.lost(first.stored, tookMs);
      } catch (error) {
        for (const change of [...batch, ...queue.splice(0)]) change.reject(error);
        losers = [];
      }
    }
    this.queues.delete(space);
  }

  /** `isForAllPools` is asked once the space has been read, so that the changes which came meanwhile are taken along. */
  private async read(space: string, isForAllPools = (): boolean => false): Promise<Reading> {
    const [stored, gate] = await Promise.all([this.records.space(space), this.records.space(gateOf(space))]);
    const heedsPools = (isForAllPools() && gate.name === space) || stored.pools === "merging";
    return { stored, gate, pools: heedsPools ? await this.records.spacesUnder(poolSpacesOf(space)) : [] };
  }

  /** Returns false when the batch must be decided afresh. The changes that do not fit go back to the queue. */
  private async commit(batch: Change[], queue: Change[], workspaces: Workspaces): Promise<boolean> {
    const decided = this.decideWhatFits(batch, workspaces);
    queue.unshift(...batch.splice(decided.length));
    const written = decided.flatMap((each) => each.written);
    const { writes: spaces, reads } = workspaces.toCommit();
    const writes = [...written.map(({ write }) => write), ...decided.flatMap((each) => each.history), ...spaces];
    const versions = writes.length === 0 ? [] : await this.records.commit(writes, reads);
    if (versions === "conflict") return false;
    for (const [i, { owner, document }] of written.entries()) Object.assign(owner, { document, version: versions[i] });
    for (const each of decided) each.settle();
    return true;
  }

  private decideWhatFits(batch: readonly Change[], workspaces: Workspaces): Decided[] {
    const fitting: Decided[] = [];
    let bytes = 0;
    for (const change of batch) {
      const before = workspaces.changed;
      const decided = this.decide(change, workspaces);
      bytes += decided.bytes;
      if (bytes > MOST_BYTES_IN_A_BATCH && fitting.length > 0) {
        workspaces.changed = before;
        break;
      }
      fitting.push(decided);
    }
    return fitting;
  }

  private decide(change: Change, workspaces: Workspaces): Decided {
    const before = workspaces.changed;
    try {
      for (const { gate } of change.spaces.map((each) => workspaces.of(each))) {
        if (change.owners.some(({ seen }) => seen && isOutdated(gate, seen)))
          throw new MembershipChanged(`the clusters of space ${gate.name} have just changed: try again`);
      }
      const workspace = workspaces.of(change.spaces[0] as string);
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
      workspaces.changed = before;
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
