/** How much one space's document holds, and what an allocation costs. These are counts and sizes, not times. */
import { expect, it, onTestFinished } from "vitest";
import { openStore } from "../../app/context.ts";
import { entriesOfPrefix } from "../../functions/prefix-allocation/table.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { formatRange, IpSet, parseAddress, parseCidr, parseRange, single } from "../../shared/ip/index.ts";
import { spaceWrite } from "../../shared/ledger/documents.ts";
import { addressesOf, Ledger } from "../../shared/ledger/index.ts";
import { spaceFrom } from "../../shared/ledger/records.ts";
import { Space } from "../../shared/ledger/space.ts";
import { describeEachStore } from "../support/stores.ts";

const DAY_MS = 86_400_000;
const grant = { uid: "u", pool: "pool" };
const keyOf = (name, group = "example.com", kind = "IPClaim") => ({ cluster: "a", group, kind, namespace: "n", name });
/** An odd multiplier visits each number below a power of two once, in an order that looks random. */
const scattered = (i, bits) => BigInt((i * 2_654_435_761) % 2 ** bits);

/** One release every half second, all through one cool-down, with the document stored again after every 2,000. */
function coolDownMany(count, start) {
  const first = parseAddress("10.0.0.0");
  const ends = new Map();
  let space = new Space("s");
  for (let i = 0; i < count; i += 2000) {
    const batch = Array.from({ length: 2000 }, (_, k) => [
      first + scattered(i + k, 20),
      start + (i + k) * 500 + DAY_MS,
    ]);
    for (const [address, until] of batch) ends.set(address, until);
    const more = batch.map(([address, until]) => ({ until, earliest: until, addresses: IpSet.of([single(address)]) }));
    const now = start + (i + 2000) * 500;
    space = spaceFrom(
      spaceWrite(space.with({ coolDowns: [...space.coolDowns, ...more] }).toDocument({ now, reached: now })),
    );
  }
  return { space, ends };
}

describeEachStore("a space", (newLedger) => {
  async function open(clock = systemClock) {
    const { firestore, ...others } = newLedger();
    const store = await openStore({
      ledger: firestore ? { firestore: { ...firestore, database: "(default)" } } : others,
    });
    onTestFinished(() => store.close());
    const counts = { reads: 0, writes: 0 };
    const sizes = [];
    const counting = {
      get: (keys) => Object.assign(counts, { reads: counts.reads + keys.length }) && store.get(keys),
      commit(writes, reads) {
        counts.writes += writes.length;
        sizes.push(Buffer.byteLength(JSON.stringify(writes.map(({ id, body, tags }) => [id, body, tags]))));
        return store.commit(writes, reads);
      },
      scan: (...args) => store.scan(...args),
      time: (own) => store.time(own),
    };
    return { counts, sizes, ledger: new Ledger(counting, { clock, historyDays: 396, configured: [] }) };
  }

  it("keeps issuing with 100,000 scattered releases in one cool-down, and ends none of them early", async () => {
    const start = Date.now() - 100_000 * 500;
    const { space, ends } = coolDownMany(100_000, start);
    const { ledger } = await open();
    await ledger.editSpace("s", () => space);
    const stored = await ledger.space("s");
    expect([addressesOf(stored.exclusions, "cooling").size, stored.bytes < 450 * 1024]).toEqual([100_000n, true]);
    const lateness = stored.coolDowns.flatMap(({ until, addresses }) =>
      addresses.ranges.flatMap(({ first, last }) => [until - ends.get(first), until - ends.get(last)]),
    );
    expect(lateness.filter((ms) => !(ms >= 0 && ms <= DAY_MS / 32))).toEqual([]);
    const pool = IpSet.of([parseRange("10.0.0.0/12")]);
    const { range } = await (await ledger.owner(keyOf("c"), "f")).change("s", (draft) =>
      draft.allocate(grant, (taken) => pool.lowestBlock(32, taken)),
    );
    expect(ends.has(parseAddress(range))).toBe(false);
  });

  it("holds 10,000 prefixes with gateways and three labels each, and allocates in 3 reads and 2 writes", async () => {
    const name = "a/prefix-allocation/default/net";
    const blocks = Array.from({ length: 10_000 }, (_, i) => {
      const labels = {
        "example.com/site": `site-${scattered(i, 24).toString(36)}`,
        region: `region-${i % 40}`,
        purpose: `purpose-${i % 7}`,
      };
      const metadata = { name: `edge-${scattered(i, 30).toString(36)}`, labels };
      const cidr = parseCidr(`10.${scattered(i, 16) >> 8n}.${scattered(i, 16) & 255n}.1/24`);
      const owner = keyOf(metadata.name, "ipam.nephio.org", "IPPrefix");
      return entriesOfPrefix({ metadata }, "net", cidr, false).map((entry) => ({
        ...entry,
        range: formatRange(entry.range),
        owner,
      }));
    }).flat();
    const { ledger, counts } = await open();
    await ledger.editSpace(name, (space) => space.with({ blocks }));
    Object.assign(counts, { reads: 0, writes: 0 });
    await (await ledger.owner(keyOf("one-more"), "f")).change(name, (draft) =>
      draft.assign({ ...grant, nest: { a: "b" } }, parseRange("172.16.0.0/24")),
    );
    expect(counts).toEqual({ reads: 3, writes: 2 });
    expect((await ledger.space(name)).blocks.slice(0, -1)).toEqual(blocks);
  });

  it("of an independent pool allocates in 3 reads and 2 writes, after its first commit", async () => {
    const { ledger, counts } = await open();
    await ledger.editSpace("a", (space) => space.with({ pools: "independent" }));
    for (const i of [1, 2]) {
      Object.assign(counts, { reads: 0, writes: 0 });
      await (await ledger.owner(keyOf(`c${i}`), "f")).change("a/pools/p", (draft) =>
        draft.assign(grant, parseRange(`10.0.0.${i}`)),
      );
    }
    expect(counts).toEqual({ reads: 3, writes: 2 });
  });

  it("keeps each commit under Firestore's 10 MiB, and refuses one change that is larger", async () => {
    const { ledger, sizes } = await open();
    const large = { ...grant, detail: { text: "€".repeat(100_000) } };
    const ownersFrom = (first) =>
      Promise.all(Array.from({ length: 40 }, (_, i) => ledger.owner(keyOf(`o${first + i}`), "f")));
    const assign = (draft, i) => draft.assign(large, parseRange(`10.0.0.${i}`));
    await Promise.all((await ownersFrom(0)).map((owner, i) => owner.change("s", (draft) => assign(draft, i))));
    expect([(await ledger.space("s")).taken.size, Math.max(...sizes) < 10 * 2 ** 20]).toEqual([40n, true]);
    const atOnce = ledger.changeAll(await ownersFrom(40), "s", (drafts) =>
      drafts.map((draft, i) => assign(draft, 40 + i)),
    );
    await expect(atOnce).rejects.toThrow("more than 8 MB in one commit");
    expect((await ledger.space("s")).taken.size).toBe(40n);
  });

  it("keeps apart two kinds of one name, and allocates for each in 2 reads and 2 writes", async () => {
    const { ledger, counts } = await open();
    const pool = IpSet.of([parseRange("10.0.0.0/24")]);
    for (const group of ["ipam.metal3.io", "ipam.resource.nephio.org"]) {
      const owner = await ledger.owner(keyOf("same", group), "f");
      expect(owner.allocations).toEqual([]);
      await owner.change("s", (draft) => draft.allocate(grant, (taken) => pool.lowestBlock(32, taken)));
    }
    expect(counts).toEqual({ reads: 4, writes: 4 });
    expect(
      (await ledger.allocationsIn("s")).map(({ owner, allocation }) => `${owner.group} ${allocation.range}`),
    ).toEqual(["ipam.metal3.io 10.0.0.0", "ipam.resource.nephio.org 10.0.0.1"]);
  });
});
