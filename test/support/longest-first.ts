import { BaseSequencer } from "vitest/node";

/** Vitest starts the largest files first. These are small, take minutes, and would leave one worker idle at the end. */
const LONG = /simulation|safeguards|growth|demo|guides|rehearsal|netbox|delivery|fleet|scale/;

export class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).toSorted((a, b) => LONG.test(b.moduleId) - LONG.test(a.moduleId));
  }
}
