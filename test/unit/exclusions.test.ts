/** What is free for a requester, against a model that decides for one address at a time from what has happened to it. */
import fc from "fast-check";
import { expect, it } from "vitest";
import { standingOf } from "../../shared/fleet/token.ts";
import { formatRange, IpSet } from "../../shared/ip/index.ts";
import { spaceWrite } from "../../shared/ledger/documents.ts";
import { addressesOf, heededBy, obstaclesTo } from "../../shared/ledger/index.ts";
import { spaceFrom } from "../../shared/ledger/records.ts";
import { Space } from "../../shared/ledger/space.ts";

const SPACES = ["s", "s/pools/red", "s/pools/blue"];
const keyOf = (kind, name) => ({ cluster: "a", group: "", kind, namespace: "n", name });
const OWNERS = [keyOf("Claim", "x"), keyOf("Claim", "y"), keyOf("Cluster", "c"), keyOf("Node", "n")];
const MINUTE_MS = 60_000;

const range = fc.tuple(fc.nat(11), fc.nat(2)).map(([at, more]) => ({ first: BigInt(at), last: BigInt(at + more) }));
const minutes = fc.integer({ min: 1, max: 5 }).map((count) => count * MINUTE_MS);
const fact = fc.record({
  what: fc.constantFrom("held", "cooling", "cooling", "withheld", "kept", "source", "asked-for"),
  ...{ space: fc.constantFrom(...SPACES), owner: fc.constantFrom(...OWNERS), range, until: minutes },
});
const request = fc.record({
  kind: fc.constantFrom("any", "exact", "handed-over", "reservation"),
  ...{ space: fc.constantFrom(...SPACES), owners: fc.subarray(OWNERS.slice(0, 3)), now: minutes },
  ...{ pools: fc.constantFrom("independent", "merging"), left: fc.option(fc.nat()), isItsOwn: fc.boolean() },
});

function withFact(space, { what, owner, range: its, until }, i) {
  if (what === "held") return space.take(its, `t${i}`, owner);
  if (what === "source") return space.withRowOf("list", its);
  if (what === "cooling")
    return space.with({ coolDowns: [...space.coolDowns, { addresses: IpSet.of([its]), earliest: until, until }] });
  if (what === "asked-for")
    return space.with({
      askedFor: [...space.askedFor, { range: formatRange(its), until: new Date(until).toISOString() }],
    });
  const block = { range: formatRange(its), owner, labels: {}, withheld: true, kept: what === "kept" || undefined };
  return space.with({ blocks: [...space.blocks, block] });
}

function isFreeInModel(address, facts, { kind, space, owners, now, pools, coolDown }) {
  const isHeeded = (other) =>
    other === space ||
    (space === "s"
      ? kind === "reservation" || pools === "merging"
      : other === "s" && (kind !== "reservation" || pools === "merging"));
  const has = ({ first, last }, at = address) => first <= at && at <= last;
  const isLeftTo = (at) =>
    facts.some(
      (each) =>
        each.what === "cooling" &&
        each.until === coolDown.until &&
        each.space === coolDown.space &&
        has(each.range, at),
    );
  const mayReturn =
    coolDown && has(coolDown.range) && coolDown.until > now && isHeeded(coolDown.space) && isLeftTo(address);
  return facts.every(({ what, space: its, owner, range: covered, until }) => {
    if (!has(covered) || !isHeeded(its)) return true;
    if (what === "held") return kind === "handed-over" && its !== space;
    const issuesAnew = kind === "any" || kind === "exact";
    if (what === "cooling") return until <= now || mayReturn || (its !== space && !issuesAnew);
    if (what === "asked-for") return until <= now || kind !== "any";
    if (what === "kept") return owners.includes(owner) || !(issuesAnew || (kind === "reservation" && its === space));
    return !issuesAnew || (what === "withheld" && owner.kind === "Cluster" && owners.includes(owner));
  });
}

it("finds free exactly the addresses that a brute-force model does, for every requester", () => {
  const seen = new Set();
  const property = fc.property(fc.array(fact, { maxLength: 12 }), request, (facts, { left, isItsOwn, ...asked }) => {
    const [gate, ...pools] = SPACES.map((name) => {
      const built = facts
        .filter(({ space }) => space === name)
        .reduce(withFact, new Space(name).with({ pools: asked.pools }));
      return spaceFrom(spaceWrite(built.toDocument({ now: 0, reached: 0 })));
    });
    // The requester has left an address in one of the cool-downs, or left it at another time.
    const cooling = facts.filter(({ what, space }) => what === "cooling" && space === asked.space);
    const its = left === null ? undefined : cooling[left % cooling.length];
    const coolDown = its && { ...its, until: its.until + (isItsOwn ? 0 : 1) };
    const stored = coolDown && { range: formatRange(coolDown.range), until: new Date(coolDown.until).toISOString() };
    const space = [gate, ...pools].find(({ name }) => name === asked.space);
    const excluded = addressesOf(
      obstaclesTo({ ...asked, coolDown: stored }, heededBy(asked.kind, { space, gate, pools })),
    );
    for (let address = 0n; address < 14n; address++) {
      const isFree = isFreeInModel(address, facts, { ...asked, coolDown });
      seen.add(`${asked.kind} ${isFree}`);
      if (excluded.covers({ first: address, last: address }) === isFree) return false;
    }
    return true;
  });
  fc.assert(property, { numRuns: 3000 });
  expect(seen.size).toBe(8);
});

it("lets an owner return in a cool-down of format 2 that ends a moment before its own record of it", () => {
  const cooling = [{ range: "0.0.0.1", until: new Date(MINUTE_MS).toISOString() }];
  const { exclusions } = Space.from({ ...new Space("s").toDocument({}), cooling });
  const coolDown = { range: "0.0.0.1", until: new Date(MINUTE_MS + 1).toISOString() };
  const excluded = (more) => addressesOf(obstaclesTo({ kind: "any", space: "s", now: 0, ...more }, exclusions)).size;
  expect([excluded({ coolDown }), excluded()]).toEqual([0n, 1n]);
});

it.each([
  ["the same token", {}, "current"],
  ["a cluster that has yet to get the latest counter", { counter: 6 }, "current"],
  ["a cluster with no token", undefined, "current"],
  ["a token of format 1", { incarnation: undefined, counter: 0 }, "current"],
  ["a higher counter", { counter: 8 }, "behind"],
  ["an earlier incarnation, whatever its counter", { incarnation: 2, counter: 1 }, "behind"],
  ["a later incarnation", { incarnation: 4, counter: 1 }, "foreign"],
  ["another ledger", { ledger: "other" }, "foreign"],
])("judges a ledger by %s", (_, changes, standing) => {
  const own = { ledger: "id", incarnation: 3, counter: 7 };
  const cluster = changes && { ...own, ...changes };
  const ofCopy = changes?.ledger ? "foreign" : "behind";
  expect([standingOf(own, cluster), standingOf(own, cluster, true)]).toEqual([standing, ofCopy]);
});
