import { readFileSync } from "node:fs";
import { BaseSequencer } from "vitest/node";

/** Vitest starts the largest files first. These are small, take minutes, and would leave one worker idle at the end. */
const LONG = /simulation|safeguards|growth|guides|rehearsal|replicas|netbox|scale|plans/;

/** A shared API server can lose these CRDs from one file to the next, and must be replaced to gain them. */
const OWNER_SETS = ['"in-cluster"', '"ippool"', '"cluster-api"'];

function rankOf({ moduleId }) {
  const text = readFileSync(moduleId, "utf8");
  return LONG.test(moduleId) ? 9 : OWNER_SETS.reduce((rank, set) => 2 * rank + text.includes(set), 0);
}

export class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).toSorted((a, b) => rankOf(b) - rankOf(a));
  }
}
