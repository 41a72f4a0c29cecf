/** Reservations that follow a file, and the search for a free block. */

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { applySync, planSync, Superseded } from "../../shared/fleet/sources.ts";
import { ledgerOver } from "../../shared/host/assemble.ts";
import { formatRange, parseRange } from "../../shared/ip/index.ts";
import { addressesOf } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { exportLedger, loadExport } from "../../shared/ledger/transfer.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { bindAll, bindings, ipPool, numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { instance, prefix } from "../support/prefixes.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";

const [cluster, other] = [0, 1].map(() => useCluster("cluster-api", "ippool", "nephio"));
const functions = { "claim-binding": {} };
const hosts = (count) => numbered(count, "").map((n) => `10.1.${n >> 7}.${2 * (n % 128)},host ${n}`);

async function open(ledger, entries = [{ cluster, functions }]) {
  const rig = await openRig(entries, ledger);
  const file = join(scratch(), "reserved.csv");
  const cli = (...args) => inProcess([...args, "-c", rig.configFile]);
  const command = (rows) => {
    writeFileSync(file, ["address,description", ...rows].join("\n"));
    return ["reserve", "--file", file, "--source", "git"];
  };
  const reserved = async (space = "a") => await rig.excluded("source", space);
  return Object.assign(rig, { cli, command, reserved, sync: (rows, ...args) => cli(...command(rows), ...args) });
}

describeEachStore("a source", (newLedger) => {
  it("adds, updates and drops its own rows, and reports those that Kubernetes holds", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    const rig = await open(newLedger());
    await bindAll(cluster, rig, ["holder"]);
    await rig.cli("reserve", "10.0.0.6", "--reason", "by hand");
    const first = [
      "10.0.0.1,clash",
      "10.0.0.2,printer",
      "10.0.0.3-10.0.0.4,DHCP",
      "10.0.0.4,inside DHCP",
      "10.0.0.6,twice",
    ];
    expect((await rig.sync(first, "--dry-run")).stdout).toContain("5 added");
    expect((await rig.reserved()).size).toBe(0n);
    expect(await rig.sync(first)).toMatchObject({
      code: 1,
      stderr:
        "warning: InUseElsewhere: 10.0.0.1 (clash) is reserved, but IPAddressClaim default/holder in cluster a has 10.0.0.1\n",
    });
    await bindAll(cluster, rig, ["next"]);
    expect(JSON.parse((await rig.cli("check", "-o", "json")).stdout)).toMatchObject([
      { reason: "InUseElsewhere", address: "10.0.0.1" },
    ]);
    expect(JSON.parse((await rig.cli("pools", "-o", "json")).stdout)).toMatchObject([
      { used: 2, reserved: 4, withheld: 0, free: 248 },
    ]);
    expect(await rig.cli("release", "10.0.0.2", "--reason", "r", "--yes")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("a row of source git"),
    });

    const second = ["10.0.0.2,new printer", "10.0.0.4,inside DHCP", "10.0.0.7,camera"];
    expect(await rig.sync(second)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("3 rows reserved (1 added, 1 updated, 3 dropped)"),
    });
    await bindAll(cluster, rig, ["freed", "last"]);
    expect(await bindings(cluster)).toEqual({
      holder: "10.0.0.1",
      next: "10.0.0.5",
      freed: "10.0.0.3",
      last: "10.0.0.8",
    });
    expect((await rig.cli("whois", "10.0.0.2")).stdout).toMatch(/Reservation of source git +reserved .* new printer/);
    const before = (await rig.cli("export")).stdout;
    expect([(await rig.sync(second)).code, (await rig.cli("export")).stdout]).toEqual([0, before]);
  });

  it.each([1, 2, 4])(
    "frees nothing if it is killed after commit %i, and the next sync finishes the work",
    async (commits) => {
      const rig = await open(newLedger());
      await rig.sync(["10.0.0.1,goes"]);
      const killed = await ipledger(
        [packagePath("test/support/killed-at-commit.ts"), ...rig.command(hosts(450)), "-c", rig.configFile],
        {
          bin: "--import=tsx",
          env: { KILLED_AT_COMMIT: `${commits}` },
        },
      );
      expect([killed.code, (await rig.reserved()).size]).toEqual([null, 451n]);
      expect((await rig.sync(hosts(450))).code).toBe(0);
      expect([(await rig.reserved()).size, (await rig.allocations()).length]).toEqual([450n, 450]);
    },
  );
});

it("holds a mass release back, and refuses an empty file", async () => {
  const rig = await open();
  await rig.sync(hosts(20));
  const short = [...hosts(10), "10.0.0.1,new"];
  expect(await rig.sync(short)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/MassRelease: .* has lost 10 addresses .* add --yes/),
  });
  expect(await rig.sync([], "--yes")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("release --source git"),
  });
  expect((await rig.reserved()).size).toBe(21n);
  expect([(await rig.sync(short, "--yes")).code, (await rig.reserved()).size]).toEqual([0, 11n]);

  await rig.sync([...short, "10.2.0.0/24,one large row"]);
  expect((await rig.sync(short)).stderr).toContain("MassRelease");
  expect((await rig.cli("release", "--source", "gti", "--reason", "r", "--yes")).stderr).toContain(
    'did you mean "git"',
  );
  expect((await rig.cli("release", "--source", "git", "--reason", "r", "--yes")).code).toBe(0);
  expect([(await rig.ledger.space("a")).sources.size, await rig.allocations()]).toEqual([0, []]);
  expect((await rig.cli(...rig.command(short).slice(0, -1), "netbox")).code).toBe(2);
});

it("lets no slow sync undo a later one", async () => {
  const rig = await open();
  const row = (address) => ({ key: address, range: parseRange(address), note: "" });
  const plan = async (...rows) => planSync(rig.ledger, await rig.ledger.space("a"), "git", rows.map(row));
  const [early, stalled] = [await plan("10.0.0.1"), await plan("10.0.0.2")];
  const stall = rig.stallAt(({ writes }) => writes?.[0].collection === "owners");
  const stalling = applySync(rig.ledger, stalled).catch((error) => error);
  await stall.reached;
  await rig.sync(["10.0.0.3,latest"]);
  stall.resume();
  expect(await stalling).toBeInstanceOf(Superseded);
  await expect(applySync(rig.ledger, early)).rejects.toThrow(Superseded);
  expect([(await rig.reserved()).ranges.map(formatRange), await rig.allocations()]).toEqual([
    ["10.0.0.3"],
    ["git/10.0.0.3 10.0.0.3 reserved"],
  ]);
});

it("takes a source along in an export, and when a cluster moves", async () => {
  const rig = await open();
  await rig.sweep();
  await rig.sync(["10.0.0.1,printer", "10.0.0.0/30,around it"]);
  const copy = ledgerOver(new MemoryStore(), rig.config);
  await loadExport(copy, await exportLedger(rig.ledger));
  expect(addressesOf((await copy.space("a")).exclusions, "source").size).toBe(4n);
  const moved = await open(rig.config.ledger, [{ cluster, space: "dc", functions }]);
  expect(await moved.cli("cluster", "move", "a", "--to", "dc", "--yes")).toMatchObject({ code: 0 });
  expect([(await rig.reserved("dc")).size, await rig.allocations("dc")]).toEqual([4n, await rig.allocations()]);
});

it("reserves the lowest block that nothing in the space uses or offers", async () => {
  await cluster.create(ipPool("10.0.0.240/28"), instance(), prefix("p", "10.0.5.1/24"));
  await other.create(ipPool("10.0.1.0/28", { gateway: "10.0.2.1" }));
  const entries = [
    { cluster, functions: { ...functions, "prefix-allocation": {} } },
    { cluster: other, space: "a", functions },
  ];
  const rig = await open(undefined, entries);
  const next = (...args) =>
    rig.cli("reserve", "--next", "24", "--within", "10.0.0.0/20", "--reason", "new", "-o", "json", ...args);
  await rig.cli("reserve", "10.0.3.9", "--reason", "printer");
  await rig.sync(["10.0.4.9,camera"]);
  expect(await next()).toMatchObject({ code: 1, stderr: expect.stringContaining("is imported") });
  for (const _ of [0, 1]) await rig.sweep();
  expect(JSON.parse((await next("--dry-run", "--cluster", "a")).stdout)).toEqual([
    { space: "a", range: "10.0.6.0/24", reason: "new" },
  ]);
  const rivals = await Promise.all([next(), next(), next()]);
  expect(rivals.map(({ stdout }) => JSON.parse(stdout)[0].range).sort()).toEqual([
    "10.0.6.0/24",
    "10.0.7.0/24",
    "10.0.8.0/24",
  ]);
  for (const [args, code, message] of [
    ["--next 24 --within 10.0.0.0/22", 1, "every /24 in 10.0.0.0/22 is in use"],
    ["--next 16 --within 10.0.0.0/22", 2, "no /16 fits"],
    ["--next 64 --within 10.0.0.0/22", 2, "no /64 fits"],
    ["--next 24", 2, "go together"],
  ])
    expect(await rig.cli("reserve", ...args.split(" "), "--reason", "r")).toMatchObject({
      code,
      stderr: expect.stringContaining(message),
    });
  expect((await rig.cli("reserve", "--next", "/64", "--within", "fd00::/48", "--reason", "r")).stdout).toContain(
    "fd00::/64",
  );
});

it("keeps reservations in git, and finds a block, as the docs say", async () => {
  const rig = await open();
  await rig.sweep();
  const sh = shellIn(cluster, rig.configFile);
  writeFileSync(
    join(sh.cwd, "reserved.csv"),
    /```csv\n([^`]*)/.exec(readFileSync(packagePath("docs", "addresses.md"), "utf8"))[1],
  );
  expect(await sh(blocksOf("addresses.md", "Keep reservations in git").join(""))).toContain("2 rows reserved (2 added");
  expect(await sh(blocksOf("addresses.md", "Find a free block").join(""))).toMatch(/10.0.1.0\/24 +cluster prod-c/);
});
