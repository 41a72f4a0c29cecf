import { expect, it } from "vitest";
import { repairOwner } from "../../shared/allocation/repair.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { logTo } from "../../shared/controller/log.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { Ledger } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";

const ADDRESS = { A: "10.0.0.1", B: "10.0.0.2" };

/**
 * Each step is what a read of the cluster shows, as "cluster/name uid addresses". The UID is "-" for no object, and ends
 * in "!" for one that is being deleted. An address that ends in "#" is shown with its allocation's id.
 */
it.each([
  ["adopts what the ledger lacks", ["a/x u1 A"], ["a/x u1 A held"]],
  ["contests another owner's address", ["a/y u0 A", "a/x u1 A"], ["a/x u1 A held", "a/y u0 A held", "contested"]],
  ["hands over from an earlier UID", ["a/x u1 A", "a/x u2 A"], ["a/x u2 A held"]],
  ["hands nothing to an object that is being deleted", ["a/x u2 A", "a/x u1! A"], ["a/x u2 A held"]],
  ["lifts the quarantine while such an object shows it", ["a/x u1 A", "a/x -", "a/x u2! A"], ["a/x u1 A held"]],
  ["quarantines it once that object shows nothing", ["a/x u2 A", "a/x u1! A", "a/x u1!"], ["a/x u2 A quarantined"]],
  ["hands over to one that shows this very allocation", ["a/x u1 A", "a/x u2! A#"], ["a/x u2 A held"]],
  ["hands over from a quarantined namesake", ["b/x u1 A", "b/x -", "a/x u2 A"], ["a/x u2 A held"]],
  ["contests a living namesake", ["b/x u1 A", "a/x u2 A"], ["a/x u2 A held", "b/x u1 A held", "contested"]],
  ["completes that handover when the old holder goes", ["b/x u1 A", "a/x u2 A", "b/x -"], ["a/x u2 A held"]],
  [
    "hands nothing to another name",
    ["b/y u1 A", "b/y -", "a/x u2 A"],
    ["a/x u2 A held", "b/y u1 A quarantined", "contested"],
  ],
  [
    "quarantines an address that its owner has replaced",
    ["a/x u1 B", "a/x u1 A"],
    ["a/x u1 A held", "a/x u1 B quarantined"],
  ],
  ["leaves an unfinished write to the function", ["a/x u1 A", "a/x u1"], ["a/x u1 A held"]],
  ["quarantines an earlier UID's address", ["a/x u1 A", "a/x u2"], ["a/x u1 A quarantined"]],
  ["lifts the quarantine when the same UID is back", ["a/x u1 A", "a/x -", "a/x u1"], ["a/x u1 A held"]],
  ["quarantines what a vanished owner held", ["a/x u1 A", "a/x -"], ["a/x u1 A quarantined"]],
  ["adopts a remnant's address into quarantine", ["a/x - A"], ["a/x - A quarantined"]],
])("%s", async (_, steps, expected) => {
  const store = new MemoryStore();
  const ledger = new Ledger(store, { clock: systemClock, historyDays: 396, configured: [] });
  const see = async (step) => {
    const [who, uid, ...addresses] = step.split(" ");
    const [cluster, name] = who.split("/");
    const [earlier] = await ledger.allocationsIn("s");
    const shown = addresses.map(([letter, hasId]) => ({
      space: "s",
      range: parseRange(ADDRESS[letter]),
      pool: "",
      allocationId: hasId && earlier.allocation.tenure,
    }));
    const owner = await ledger.owner({ cluster, group: "", kind: "Claim", namespace: "n", name }, "f");
    await repairOwner({ ledger, log: logTo(() => {}) }, owner, {
      uid: uid === "-" ? undefined : uid.replace("!", ""),
      isTerminating: uid.endsWith("!"),
      addresses: shown,
      single: true,
    });
  };
  for (const step of steps) await see(step);

  const letter = (range) => Object.keys(ADDRESS).find((key) => ADDRESS[key] === range);
  const held = (await ledger.allocationsIn("s")).map(
    ({ owner, allocation }) =>
      `${owner.cluster}/${owner.name} ${allocation.uid || "-"} ${letter(allocation.range)} ${allocation.state}`,
  );
  const space = await ledger.space("s");
  expect([...held.sort(), ...space.contested.map(() => "contested")]).toEqual(expected);
  expect(space.taken.covers(parseRange(ADDRESS.A))).toBe(true);
  const before = structuredClone(store.written);
  await see(steps.at(-1));
  expect(store.written).toEqual(before);
});
