import type { Clock } from "../base/clock.ts";
import type { Space } from "./space.ts";

const FIRST_GAP_MS = 20;
/** Enough for ten processes at one commit a second. Several tries still fit into the time that a change may take. */
const LONGEST_GAP_MS = 8000;

/** On a quick store the gaps stay this short, so that a process gets many tries against a rival that never pauses. */
const LONGEST_QUICK_GAP_MS = 400;

interface Gap {
  ms: number;
  endsAt: number;
  /** The space's revision as the last attempt read it. */
  revision: number;
}

/**
 * Lets processes that compete for a space take turns. A commit loses if another lands while it is on its way. So a loser
 * leaves a gap of at least twice that time before its next, and a winner keeps most of its gap for as long as others use it.
 * The changes that come meanwhile share the next commit.
 */
export class Pace {
  /** By space, while it is contended. */
  private readonly gaps = new Map<string, Gap>();

  constructor(private readonly clock: Clock) {}

  /** How long the next attempt on a space must still wait. */
  waitMs(space: string): number {
    const gap = this.gaps.get(space);
    const waitMs = gap ? gap.endsAt - this.clock.monotonic() : 0;
    // This process has been idle for a whole gap more, so the burst that it learnt from is most likely over.
    if (gap && waitMs < -gap.ms) this.gaps.delete(space);
    return waitMs;
  }

  lost(space: Space, tookMs: number): void {
    const before = this.gaps.get(space.name)?.ms ?? 0;
    const longest = Math.min(LONGEST_GAP_MS, Math.max(LONGEST_QUICK_GAP_MS, 8 * tookMs));
    this.leave(space, Math.min(longest, Math.max(FIRST_GAP_MS, 2 * before, 2 * tookMs)));
  }

  landed(space: Space): void {
    const gap = this.gaps.get(space.name);
    if (gap) this.leave(space, gap.ms * (space.revision > gap.revision + 1 ? 0.8 : 0.3));
  }

  private leave({ name, revision }: Space, ms: number): void {
    if (ms < FIRST_GAP_MS) this.gaps.delete(name);
    else this.gaps.set(name, { ms, revision, endsAt: this.clock.monotonic() + ms * (0.5 + this.clock.random()) });
  }
}
