import { once } from "node:events";
import { createServer } from "node:http2";
import fc from "fast-check";
import { beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { openStore } from "../../app/context.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { lazily } from "../../shared/base/coalesce.ts";
import { formatRange, IpSet, parseAddress, parseRange } from "../../shared/ip/index.ts";
import { spaceWrite } from "../../shared/ledger/documents.ts";
import { FirestoreStore } from "../../shared/ledger/firestore-store.ts";
import { Fenced, Ledger, LedgerUnavailable, reservationKey } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { Space } from "../../shared/ledger/space.ts";
import { withCommit } from "../../shared/ledger/store.ts";
import { describeWithEmulators, describeWithPgBouncer, describeWithPostgres } from "../support/needs.ts";
import { newPostgres, startPgBouncer } from "../support/postgres.ts";
import { newFirestore } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const write = (id, body, expected, tags = []) => ({ collection: "owners", id, body, expected, tags });
const key = (id) => ({ collection: "owners", id });
const grant = { uid: "u", pool: "pool" };

function suite(open, hasClock = false) {
  async function setUp(options) {
    const store = await open();
    onTestFinished(() => store.close());
    const instance = (commit = (...args) => store.commit(...args)) =>
      new Ledger(withCommit(store, commit), { clock: systemClock, historyDays: 396, configured: [], ...options });
    return { store, instance, ledger: instance() };
  }
  const owner = (ledger, name) =>
    ledger.owner({ cluster: "a", group: "example.com", kind: "Claim", namespace: "n", name }, "f");
  const allocate = (who, cidr = "10.0.0.0/24") =>
    who.change("s", (draft) => draft.allocate(grant, (taken) => IpSet.of([parseRange(cidr)]).lowestBlock(32, taken)));
  const release = (who, coolDownMs) =>
    who.change("s", (draft) => draft.release(draft.allocations[0], "deleted", coolDownMs));
  const taken = async (ledger) => (await ledger.space("s")).taken.ranges.map(formatRange);

  it("sees another process's change to a large space, and fetches it again only then if the store can tell", async () => {
    const { store, instance, ledger } = await setUp();
    const freeze = (reason) =>
      instance().editSpace("s", (space) => space.with({ frozen: { since: new Date(0).toISOString(), reason } }));
    await freeze("a".repeat(5000));
    await ledger.space("s");
    const get = vi.spyOn(ledger.store, "get");
    expect((await ledger.space("s")).frozen.reason[0]).toBe("a");
    expect(get).toHaveBeenCalledTimes(store instanceof FirestoreStore ? 0 : 1);
    await freeze("b".repeat(5000));
    expect((await ledger.space("s")).frozen.reason[0]).toBe("b");
  });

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

  it("commits only while what was read and not written is unchanged, and leaves that as it is", async () => {
    const { store } = await setUp();
    const [first] = await store.commit([write("read", "1", undefined, ["x"])]);
    const reads = [{ ...key("read"), expected: first }, key("absent")];
    expect(await store.commit([write("a", "1")], reads)).toHaveLength(1);
    expect(await store.get([key("absent")])).toEqual([undefined]);
    expect(await store.scan("owners", { tags: ["x"], limit: 9 })).toEqual([{ id: "read", body: "1", version: first }]);
    await store.commit([write("read", "2", first), write("absent", "1")]);
    for (const read of reads) expect(await store.commit([write("b", "1")], [read])).toBe("conflict");
    expect(await store.get([key("b"), key("absent")])).toMatchObject([undefined, { body: "1" }]);
  });

  it.each([
    ["the pool's first allocation", false, "allocation"],
    ["a later allocation", true, "allocation"],
    ["a reservation, at the pool's first allocation", false, "reservation"],
    ["a reservation, at a later allocation", true, "reservation"],
  ])("does not both reserve and issue an independent pool's address when %s stalls", async (_, isLater, slow) => {
    const { store, instance, ledger } = await setUp();
    const issue = async (by, name, address) =>
      (await owner(by, name)).change("s/pools/p", (draft) => draft.assign(grant, parseRange(address)));
    const steps = {
      allocation: (by) => issue(by, "c", "10.0.0.1"),
      reservation: async (by) =>
        (await by.owner(reservationKey("s", "10.0.0.1"), "")).change("s", (draft) =>
          draft.assign({ uid: "", pool: "", state: "reserved" }, parseRange("10.0.0.1")),
        ),
    };
    await ledger.editSpace("s", (space) => space.with({ pools: "independent" }));
    if (isLater) await issue(ledger, "earlier", "10.0.0.9");
    const overtake = lazily(() => steps[slow === "allocation" ? "reservation" : "allocation"](ledger));
    const stalling = instance((...args) => overtake().then(() => store.commit(...args)));
    await expect(steps[slow](stalling)).rejects.toMatchObject({ reason: "AddressHeld" });
    expect(await ledger.allocationsAt(parseRange("10.0.0.1"))).toHaveLength(1);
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

  it("keeps any text as it is, and orders ids by their bytes", async () => {
    const { store } = await setUp();
    const [ids, text] = [["%2F", "B", "a", "a-b", "a:b", "ab"], `'); drop table x; -- \\ "$1" é 😀 \\u0000`];
    await store.commit(ids.toReversed().map((id) => write(id, text, undefined, [text])));
    for (const tags of [undefined, [text]])
      expect(await store.scan("owners", { tags, limit: 9 })).toMatchObject(ids.map((id) => ({ id, body: text })));
  });

  it("lets one of several commits on one version land", async () => {
    const { store } = await setUp();
    for (const round of [1, 2, 3, 4, 5]) {
      const expected = (await store.get([key("a")]))[0]?.version;
      const results = await Promise.all([1, 2, 3, 4].map((n) => store.commit([write("a", `${round} ${n}`, expected)])));
      expect(results.filter((each) => each !== "conflict")).toHaveLength(1);
    }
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
    const { ledger } = await setUp();
    const a = await owner(ledger, "a/with spaces:and colons");
    const { tenure } = await allocate(a);
    expect(await ledger.hasEnded(tenure)).toBe(false);
    await release(a, 60_000);
    expect(await ledger.hasEnded(tenure)).toBe(true);
    expect(await ledger.historyOf(parseRange("10.0.0.0"))).toMatchObject([{ owner: a.key, reason: "deleted" }]);
    expect((await allocate(await owner(ledger, "b"))).range).toBe("10.0.0.1");
    const c = await owner(ledger, "c");
    await allocate(c);
    await release(c, 1);
    const freeAt = ledger.now() + 1;
    await expect.poll(() => ledger.space("s").then(() => ledger.now())).toBeGreaterThan(freeAt);
    expect((await allocate(await owner(ledger, "d"))).range).toBe("10.0.0.2");
  });

  it.each(hasClock ? [-400, 400] : [])("goes by its own clock when a process's is %i days off", async (days) => {
    const { ledger } = await setUp({ clock: { ...systemClock, now: () => Date.now() + days * 86_400_000 } });
    const [a, before] = [await owner(ledger, "a"), Date.now()];
    await allocate(a);
    await release(a, 3_600_000);
    expect((await allocate(await owner(ledger, "b"))).range).toBe("10.0.0.1");
    const [{ until }] = await ledger.historyOf(parseRange("10.0.0.0"));
    expect([Date.parse(until) >= before - 1000, Date.parse(until) <= Date.now()]).toEqual([true, true]);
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
    await store.commit([spaceWrite({ ...new Space("s").toDocument({}), taken: IpSet.of(fragments).pack() })]);
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow("has reached 900 KiB");
  });

  it("refuses a document of a newer format", async () => {
    const { store, ledger } = await setUp();
    await store.commit([{ collection: "spaces", id: "s", body: '{"format":4}', tags: [] }]);
    await expect(allocate(await owner(ledger, "c"))).rejects.toThrow(
      "it has format 4, and this release reads up to 3: upgrade ipledger",
    );
  });
}

function forgets(open) {
  it("forgets expired documents, but not one that was written again", async () => {
    const store = await open();
    const [, version] = await store.commit([
      { ...write("a", ""), expiresAt: 1 },
      { ...write("b", ""), expiresAt: 1 },
    ]);
    await store.commit([write("b", "back", version)]);
    await store.commit([write("c", "")]);
    expect((await store.scan("owners", { limit: 9 })).map(({ id }) => id)).toEqual(["b", "c"]);
    await store.close();
  });
}

describeWithPostgres("the PostgreSQL ledger", () => {
  suite(() => openStore({ ledger: newPostgres() }), true);
  forgets(() => openStore({ ledger: newPostgres() }));
});

describeWithPgBouncer("the PostgreSQL ledger behind PgBouncer", () => {
  const bouncer = {};
  beforeAll(async () => Object.assign(bouncer, await startPgBouncer(process.env.IPLEDGER_TEST_POSTGRES)).stop);
  suite(() => openStore({ ledger: newPostgres(bouncer.port) }), true);
});

describe("the embedded ledger", () => {
  suite(() => openStore({ ledger: { path: scratch() } }));

  forgets(() => openStore({ ledger: { path: scratch() } }));

  it.each([400, -400])("forgets nothing while the clock is %i days off, nor once it is right again", async (days) => {
    const store = await openStore({ ledger: { path: scratch() } });
    onTestFinished(() => store.close());
    const keep = (id) => store.commit([{ ...write(id, ""), expiresAt: Date.now() + 396 * 86_400_000 }]);
    await keep("before");
    vi.setSystemTime(Date.now() + days * 86_400_000);
    await keep("meanwhile").finally(() => vi.useRealTimers());
    await keep("next");
    expect((await store.scan("owners", { limit: 9 })).map(({ id }) => id)).toEqual(["before", "meanwhile", "next"]);
  });
});

describe("the ledger in memory", () => suite(() => new MemoryStore()));

describeWithEmulators("the Firestore ledger", () =>
  suite(() => openStore({ ledger: { firestore: { ...newFirestore().firestore, database: "ipledger" } } }), true),
);

it("keeps an address taken while it has a holder, and contested while it has two, however holdings overlap", () => {
  const step = fc.record({ from: fc.nat(15), more: fc.nat(6), release: fc.option(fc.nat(), { freq: 2 }) });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 25 }), (steps) => {
      let space = new Space("s");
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
