import { describe } from "vitest";
import { describeWithEmulators, describeWithPostgres } from "./needs.ts";
import { newPostgres } from "./postgres.ts";
import { newFirestore } from "./processes.ts";
import { scratch } from "./scratch.ts";

/** Runs a suite on each kind of ledger. It gets a function that returns the config of a new, empty one. */
export function describeEachStore(name, body) {
  describeStoresOfEarlierReleases(name, body);
  describeWithPostgres(`${name}, on PostgreSQL`, () => body(() => newPostgres()));
}

export function describeStoresOfEarlierReleases(name, body) {
  describe(`${name}, on the embedded ledger`, () => body(() => ({ path: scratch() })));
  describeWithEmulators(`${name}, on Firestore`, () => body(newFirestore));
}
