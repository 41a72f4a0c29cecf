/** The spaces that one commit has read, as its changes leave them. */

import { documentId, spaceWrite } from "./documents.ts";
import type { Workspace } from "./draft.ts";
import { gateOf, isPoolSpace, type Space } from "./space.ts";
import type { Read, Write } from "./store.ts";

/** A space, its gate, and the spaces of its independent pools if a change must heed them. */
export interface Reading {
  stored: Space;
  gate: Space;
  pools: Space[];
}

export class Workspaces {
  /** To undo a change, put the earlier map back. */
  changed: ReadonlyMap<string, Space> = new Map();
  private readonly stored: Map<string, Space>;

  constructor(
    private readonly readings: readonly Reading[],
    private readonly shared: Pick<Workspace, "time" | "options">,
  ) {
    const all = readings.flatMap(({ stored, gate, pools }) => [
      stored,
      ...(gate.name === stored.name ? pools : [gate]),
    ]);
    this.stored = new Map(all.toReversed().map((space) => [space.name, space]));
  }

  of(name: string): Workspace {
    const reading = this.readings.find(({ stored }) => stored.name === name);
    if (!reading) throw new Error(`space ${name} is no part of this change`);
    const current = (each: string): Space => this.changed.get(each) ?? this.asRead(each);
    const gate = (): Space => (gateOf(name) === name ? this.asRead(name) : current(gateOf(name)));
    const change = (space: Space): void => this.change(space);
    return {
      ...{ ...this.shared, beside: (other) => this.of(other) },
      get space() {
        return current(name);
      },
      set space(space) {
        change(space);
      },
      get gate() {
        return gate();
      },
      get pools() {
        return reading.pools.map((each) => current(each.name));
      },
    };
  }

  /** The writes of the spaces that have changed, and the conditions on those that were only read. */
  toCommit(): { writes: Write[]; reads: Read[] } {
    for (const name of [...this.changed.keys()].filter(isPoolSpace)) {
      const [stored, gate] = [this.asRead(name), this.of(name).gate];
      // A commit in the gate cannot be conditional on a pool's space of which it does not know. So a new one changes the gate.
      if (!stored.version || !gate.pools) this.change(gate.with({ pools: gate.pools ?? "merging" }));
    }
    const unchanged = [...this.stored.values()].filter(({ name }) => !this.changed.has(name));
    return {
      writes: [...this.changed].map(([name, space]) =>
        spaceWrite(space.toDocument(this.shared.time), this.asRead(name).version),
      ),
      reads: unchanged.map(({ name, version }) => ({ collection: "spaces", id: documentId(name), expected: version })),
    };
  }

  private asRead(name: string): Space {
    return this.stored.get(name) as Space;
  }

  private change(space: Space): void {
    if (space !== (this.changed.get(space.name) ?? this.asRead(space.name)))
      this.changed = new Map(this.changed).set(space.name, space);
  }
}
