/** Keeps objects that ask one pool in order, while their reads and writes run side by side. */

import { type Clock, withDeadline } from "../base/clock.ts";
import { type Ref, refKey } from "../controller/index.ts";
import type { Turn } from "../ledger/index.ts";

/** An object whose reads or writes hang loses its place after this long, so that it cannot hold up those behind it. */
const LONGEST_TURN_MS = 5000;

interface Place {
  turn: Turn;
  /** Lets those behind it go on, once its reconcile has ended. */
  leave(): void;
}

/** The ledger decides changes in the order in which they are submitted, so a turn ends as soon as one is submitted. */
export class Line {
  private last: Promise<unknown> = Promise.resolve();

  constructor(private readonly clock: Clock) {}

  join(): Place {
    const previous = this.last;
    let pass = (_?: Promise<unknown>): void => {};
    this.last = new Promise((resolve) => {
      pass = resolve;
    });
    const turn: Turn = async (submit) => {
      await withDeadline(this.clock, LONGEST_TURN_MS, previous).catch(() => {});
      const committed = submit();
      pass();
      return committed;
    };
    return { turn, leave: () => pass(previous) };
  }
}

/** The order in which the watch of this process has brought new objects. A creation timestamp has only whole seconds. */
export class Arrivals {
  private readonly lines = new Map<string, { line: Line; length: number }>();
  private readonly turns = new Map<string, Turn>();
  private readonly numbers = new Map<string, number>();
  private count = 0;

  constructor(private readonly clock: Clock) {}

  /** Runs the first reconcile of a new object, which gets its address after all that came to this queue before it. */
  async inOrder<T>(ref: Ref, queue: Ref, reconcile: () => Promise<T>): Promise<T> {
    const entry = this.lines.get(refKey(queue)) ?? { line: new Line(this.clock), length: 0 };
    const { turn, leave } = entry.line.join();
    entry.length++;
    this.lines.set(refKey(queue), entry);
    this.turns.set(refKey(ref), turn);
    this.numbers.set(refKey(ref), this.count++);
    try {
      return await reconcile();
    } finally {
      leave();
      this.turns.delete(refKey(ref));
      if (--entry.length === 0) this.lines.delete(refKey(queue));
    }
  }

  turnOf(ref: Ref): Turn | undefined {
    return this.turns.get(refKey(ref));
  }

  /** Lower for an earlier object. One that was there before this process comes first. */
  numberOf(ref: Ref): number {
    return this.numbers.get(refKey(ref)) ?? -1;
  }

  /** For an object that no longer waits. */
  forget(ref: Ref): void {
    this.numbers.delete(refKey(ref));
  }
}
