import { describe } from "vitest";
import { describeWithEmulators } from "./needs.ts";
import { newFirestore } from "./processes.ts";
import { scratch } from "./scratch.ts";

/** Runs a suite on each kind of ledger. It gets a function that returns the config of a new, empty one. */
export function describeBothStores(name, body) {
  describe(`${name}, on the embedded ledger`, () => body(() => ({ path: scratch() })));
  describeWithEmulators(`${name}, on Firestore`, () => body(newFirestore));
}
