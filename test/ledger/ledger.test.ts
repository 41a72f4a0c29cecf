import { once } from "node:events";
import { createServer } from "node:http2";
import fc from "fast-check";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { openStore } from "../../app/context.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { formatRange, IpSet, parseAddress, parseRange } from "../../shared/ip/index.ts";
import { spaceWrite } from "../../shared/ledger/documents.ts";
import { FirestoreStore } from "../../shared/ledger/firestore-store.ts";
import { Fenced, Ledger, LedgerUnavailable } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { Space } from "../../shared/ledger/space.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { newFirestore } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const write = (id, body, expected, tags = []) => ({ collection: "owners", id, body, expected, tags });
const key = (id) => ({ collection: "owners", id });
const grant = { uid: "u", pool: "pool" };

function suite(open) {
  async function setUp(options) {
    const store = await open();
    onTestFinished(() => store.close());
    const instance = (commit = (writes) => store.commit(writes)) =>
      new Ledger(
        { get: (keys) => store.get(keys), scan: (...args) => store.scan(...args), commit },
        { clock: systemClock, historyDays: 396, configured: [], ...options },
      );
    return { store, instance, ledger: instance() };
  }
  const owner = (ledger, name) =>
    ledger.owner({ cluster: "a", group: "example.com", kind: "Claim", namespace: "n", name }, "f");
  const allocate = (who, cidr = "10.0.0.0/24") =>
    who.change("s", (draft) => draft.allocate(grant, (taken) => IpSet.of([parseRange(cidr)]).lowestBlock(32, taken)));
  const release = (who, coolDownMs) =>
    who.change("s", (draft) => draft.release(draft.allocations[0], "deleted", coolDownMs));
  const taken = async (ledger) => (await ledger.space("s")).taken.ranges.map(formatRange);

  it("commits all or nothing, on the versions that were read", async () => {
    const { store } = await setUp();
    const [first] = await store.commit([write("a", "1")]);
    expect(await store.commit([write("b", "1"), write("a", "2")])).toBe("conflict");
    expect(await store.commit([write("missing", "1", first)])).toBe("conflict");
    const [second] = await store.commit([write("a", "2", first)]);
    expect(await store.commit([write("a", "3", first)])).toBe("conflict");
    expect(await store.get([key("b"), key("a"), key("a")])).toEqual([
      undefined,
      ...Array(2).fill({ id: "a", body: "2", version: second }),
    ]);
  });

  it("scans in pages, by any of the tags that a document has now", async () => {
    const { store } = await setUp();
    const [version] = await store.commit([
      write("a", "", undefined, ["x"]),
      write("c", "", undefined, ["x", "y"]),
      write("b", "", undefined, ["y"]),
      write("d", "", undefined, ["xx"]),
    ]);
    const ids = async (scan) => (await store.scan("owners", scan)).map(({ id }) => id).join("");
    expect(await ids({ tags: ["x", "y"], limit: 2 })).toBe("ab");
    expect(await ids({ tags: ["x", "y"], after: "b", limit: 2 })).toBe("c");
    expect(await ids({ after: "a", limit: 9 })).toBe("bcd");
    await store.commit([write("a", "new", version)]);
    expect(await ids({ tags: ["x"], limit: 9 })).toBe("c");
    expect(await store.scan("history", { limit: 9 })).toEqual([]);
  });

  it("fills a pool exactly from four instances, in few commits", async () => {
    const { store, instance } = await setUp();
    let commits = 0;
    const instances = [1, 2, 3, 4].map(() => instance((writes) => ++commits && store.commit(writes)));
    const owners = await Promise.all(Array.from({ length: 260 }, (_, i) => owner(instances[i % 4], `c${i}`)));
    const results = await Promise.all(
      owners.map((each) =>
        allocate(each).then(
          ({ range }) => range,
          ({ reason }) => reason,
        ),
      ),
    );
    expect(results.filter((each) => each === "PoolExhausted")).toHaveLength(4);
    expect(new Set(results).size).toBe(257);
    expect(commits).toBeLessThan(65);
  });

  it("lets only one of two deliveries of one owner allocate", async () => {
    const { ledger } = await setUp();
    const results = await Promise.allSettled(
      (await Promise.all([owner(ledger, "c"), owner(ledger, "c")])).map((each) => allocate(each)),
    );
    expect(results[1].reason).toBeInstanceOf(Fenced);
    expect(await taken(ledger)).toEqual(["10.0.0.0"]);
  });

  it("does not call a pool exhausted when its last address went to the asker", async () => {
    const { ledger } = await setUp();
    const slow = await owner(ledger, "c");
    await allocate(await owner(ledger, "c"), "10.0.0.1");
    await expect(allocate(slow, "10.0.0.1")).rejects.toThrow(Fenced);
  });

  it("fences a slow allocation with a release of nothing", async () => {
    const { ledger } = await setUp();
    const slow = await owner(ledger, "c");
    await (await owner(ledger, "c")).change("s", (draft) => draft.fence());
    await expect(allocate(slow)).rejects.toThrow(Fenced);
    expect(await taken(ledger)).toEqual([]);
  });

  it.each([
    ["comes back as a conflict", () => "conflict", Fenced],
    ["reports a failure", () => Promise.reject(new Error("deadline")), LedgerUnavailable],
  ])("holds one address after a commit that lands but %s", async (_, answer, error) => {
    const { store, instance, ledger } = await setUp();
    await expect(
      allocate(
        await owner(
          instance((writes) => store.commit(writes).then(answer)),
          "c",
        ),
      ),
    ).rejects.toThrow(error);
    expect((await owner(ledger, "c")).allocations).toMatchObject([{ range: "10.0.0.0" }]);
    expect(await taken(ledger)).toEqual(["10.0.0.0"]);
  });

  it("refuses to assign what is held, adopts it as contested, and frees it with its last holder", async () => {
    const { ledger } = await setUp();
    const [a, b] = [await owner(ledger, "a"), await owner(ledger, "b")];
    await a.change("s", (draft) => draft.assign(grant, parseRange("10.0.0.0/27")));
    await expect(b.change("s", (draft) => draft.assign(grant, parseRange("10.0.0.0/24")))).rejects.toMatchObject({
      reason: "AddressHeld",
    });
    await b.change("s", (draft) => draft.adopt(grant, parseRange("10.0.0.7")));
    expect((await ledger.allocationsAt(parseRange("10.0.0.7"))).map(({ owner }) => owner.name)).toEqual(["a", "b"]);
    await release(a);
    expect(await taken(ledger)).toEqual(["10.0.0.7"]);
    expect((await ledger.space("s")).contested).toEqual([]);
    await release(b);
    expect(await taken(ledger)).toEqual([]);
  });

  it("writes history in the commit that ends a tenure, and cools the address down", async () => {
    let now = Date.now();
    const { ledger } = await setUp({ clock: { ...systemClock, now: () => now } });
    const a = await owner(ledger, "a/with spaces:and colons");
    const { tenure } = await allocate(a);
    expect(await ledger.hasEnded(tenure)).toBe(false);
    await release(a, 60_000);
    expect(await ledger.hasEnded(tenure)).toBe(true);
    expect(await ledger.historyOf(parseRange("10.0.0.0"))).toMatchObject([{ owner: a.key, reason: "deleted" }]);
    expect((await allocate(await owner(ledger, "b"))).range).toBe("10.0.0.1");
    now += 60_000;
    expect((await allocate(await owner(ledger, "c"))).range).toBe("10.0.0.0");
  });

  it("issues nothing until every member is imported, nor while frozen, but always adopts", async () => {
    const configured = ["a", "b"].map((name) => ({
      name,
      space: "s",
      allowedSpaces: [],
      scopes: { f: "in-cluster-space" },
    }));
    const { ledger } = await setUp({ configured });
    const at = new Date().toISOString();
    await ledger.editSpace("s", (space) => space.with({ members: { "a/f": { imported: true } } }));
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow("until b/f is imported");
    await ledger.editSpace("s", (space) =>
      space.with({
        members: { "a/f": { imported: true }, "b/f": { imported: true } },
        frozen: { since: at, reason: "audit" },
      }),
    );
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow("frozen: audit");
    await (await owner(ledger, "c")).change("s", (draft) => draft.adopt(grant, parseRange("10.0.0.9")));
    expect(await taken(ledger)).toEqual(["10.0.0.9"]);
  });

  it("refuses new addresses in a space near the document limit, and says why", async () => {
    const { store, ledger } = await setUp();
    const base = parseAddress("2001:db8::");
    const fragments = Array.from({ length: 65_000 }, (_, i) => ({
      first: base + (BigInt(i) << 64n),
      last: base + (BigInt(i) << 64n),
    }));
    await store.commit([spaceWrite({ ...Space.empty("s").toDocument(0), taken: IpSet.of(fragments).pack() })]);
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow("has reached 900 KiB");
  });

  it("refuses a document of a newer format", async () => {
    const { store, ledger } = await setUp();
    await store.commit([{ collection: "spaces", id: "s", body: '{"format":3}', tags: [] }]);
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow(
      "it has format 3, and this release reads up to 2: upgrade ipledger",
    );
  });
}

describe("the embedded ledger", () => {
  suite(() => openStore({ ledger: { path: scratch() } }));

  it("forgets expired documents, but not one that was written again", async () => {
    const store = await openStore({ ledger: { path: scratch() } });
    const [, version] = await store.commit([
      { ...write("a", ""), expiresAt: 1 },
      { ...write("b", ""), expiresAt: 1 },
    ]);
    await store.commit([write("b", "back", version)]);
    await store.commit([write("c", "")]);
    expect((await store.scan("owners", { limit: 9 })).map(({ id }) => id)).toEqual(["b", "c"]);
    await store.close();
  });
});

describe("the ledger in memory", () => suite(() => new MemoryStore()));

describeWithEmulators("the Firestore ledger", () =>
  suite(() => openStore({ ledger: { firestore: { ...newFirestore().firestore, database: "ipledger" } } })),
);

it("keeps an address taken while it has a holder, and contested while it has two, however holdings overlap", () => {
  const step = fc.record({ from: fc.nat(15), more: fc.nat(6), release: fc.option(fc.nat(), { freq: 2 }) });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 25 }), (steps) => {
      let space = Space.empty("s");
      const held = [];
      for (const [i, { from, more, release }] of steps.entries()) {
        if (release !== null && held.length > 0) {
          space = space.giveBack(...held.splice(release % held.length, 1)[0]);
        } else {
          held.push([{ first: BigInt(from), last: BigInt(from + more) }, `t${i}`]);
          space = space.take(...held.at(-1), {});
        }
        for (let at = 0n; at < 22n; at++) {
          const holders = held.filter(([{ first, last }]) => first <= at && at <= last).length;
          const address = { first: at, last: at };
          if (space.taken.covers(address) !== holders > 0 || space.isContested(address) !== holders > 1) return false;
        }
      }
      return true;
    }),
  );
});

it("names a Firestore database that does not exist", async () => {
  // The emulator makes any database on demand. The service answers NOT_FOUND, and nothing more.
  const server = createServer().on("stream", (stream) =>
    stream.respond({ ":status": 200, "content-type": "application/grpc", "grpc-status": "5" }, { endStream: true }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  vi.stubEnv("FIRESTORE_EMULATOR_HOST", `127.0.0.1:${server.address().port}`);
  const store = new FirestoreStore("p", "ipledgr");
  onTestFinished(() => Promise.all([store.close(), server.close(), vi.unstubAllEnvs()]));
  const errors = await Promise.all(
    [store.get([key("a")]), store.scan("owners", { limit: 1 })].map((read) => read.catch(({ message }) => message)),
  );
  expect(errors).toEqual(Array(2).fill("project p has no Firestore database named ipledgr"));
});
