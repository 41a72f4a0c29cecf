import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { program } from "../../cli/program.ts";
import { Terminal } from "../../cli/terminal.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { EmbeddedStore } from "../../shared/ledger/embedded-store.ts";
import { createAll } from "../../testkit/manifests.ts";
import { freePort } from "../../testkit/processes.ts";
import { bindAll, bindings, claim, inCluster, inherit, ipPool, numbered, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { describeIf, describeWithEmulators } from "../support/needs.ts";
import { BIN, ipledger, newFirestore, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool", "in-cluster");
const functions = { "claim-binding": {} };

async function open(ledger) {
  const rig = await openRig([{ cluster, functions }], ledger);
  const cli = (...args) => inProcess([...args, "--config", rig.configFile]);
  return Object.assign(rig, { cli, json: async (...args) => JSON.parse((await cli(...args, "-o", "json")).stdout) });
}
function file(name, ...content) {
  const path = join(scratch(), name);
  writeFileSync(path, ...content);
  return path;
}
async function lose(rig, name) {
  for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, name);
  await rig.reconcile(CLAIM, name);
}

function onEitherLedger(ledger, other) {
  it("imports, reserves, shows, checks, releases and moves a ledger", async () => {
    await cluster.create(ipPool("10.0.0.0/28", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
    await inherit(cluster, "old", "10.0.0.1");
    const rig = await open(ledger());
    expect(await rig.json("import", "--dry-run")).toEqual([
      { cluster: "a", object: `${CLAIM}/default/old`, space: "a", address: "10.0.0.1" },
    ]);
    expect(await rig.ledger.spaces()).toEqual([]);
    expect((await rig.cli("import")).stdout).toContain("Recorded 1 address.");
    const csv = file(
      "netbox.csv",
      "\ufeffAddress;Description\r\n10.0.0.2/28;=HYPERLINK(1)\r\n10.0.0.8-10.0.0.9;Büro \u001b[2J\r\n",
      "utf16le",
    );
    expect(await rig.cli("reserve", "--file", csv)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("Büro \\u001b[2J"),
    });

    await bindAll(cluster, rig, ["gone", "lost"]);
    await cluster.delete(CLAIM, "gone");
    await rig.reconcile(CLAIM, "gone");
    await lose(rig, "lost");
    await rig.cli("freeze", "--reason", "audit");
    await bindAll(cluster, rig, ["waiter"]);
    expect(await rig.json("pools")).toMatchObject([
      { size: 14, used: 1, free: 8, cooling: 1, reserved: 3, quarantined: 1, waiting: 1, frozen: true },
    ]);
    expect((await rig.cli("pools", "pool")).stdout).toMatch(/\[#####\.+\] 42%[\s\S]*_#R~Q\.\.\.RR\.{5}_/);
    expect(await rig.cli("explain", "claim/waiter")).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/frozen: audit[\s\S]*ipledger unfreeze/),
    });
    await rig.cli("unfreeze");
    expect(await rig.cli("check")).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("10.0.0.4 is quarantined"),
    });
    expect(await rig.cli("release", "10.0.0.4", "--reason", "VM is gone", "--yes")).toMatchObject({ code: 0 });
    expect(await rig.json("whois", "10.0.0.4")).toMatchObject({
      tenures: [{ name: "lost", state: "ended", reason: "released by an operator: VM is gone" }],
    });
    expect(await rig.cli("check")).toMatchObject({ code: 0 });
    expect((await rig.cli("export", "-o", "csv")).stdout).toMatch(/^space,address,state,[\s\S]*,'=HYPERLINK\(1\)\n/);

    const exported = file("ledger.json", (await rig.cli("export")).stdout);
    expect(await rig.cli("import", exported)).toMatchObject({ code: 1, stderr: expect.stringContaining("not empty") });
    const moved = await open(other());
    expect(await moved.cli("import", exported)).toMatchObject({ code: 0 });
    await inherit(cluster, "since-the-export", "10.0.0.4");
    await moved.reconcile(CLAIM, "waiter");
    expect((await bindings(cluster)).waiter).toBe("10.0.0.5");
    expect(await moved.json("whois", "10.0.0.3")).toEqual(await rig.json("whois", "10.0.0.3"));
    expect(await moved.json("doctor")).toContainEqual({
      status: "ok",
      cluster: "a",
      check: "binding",
      detail: "bound to this ledger",
    });
  });
}
describe("on the embedded ledger", () =>
  onEitherLedger(
    () => ({ path: scratch() }),
    () => ({ path: scratch() }),
  ));
describeWithEmulators("on Firestore", () => onEitherLedger(newFirestore, () => ({ path: scratch() })));

it("whois takes any spelling and a whole day, looks inside prefixes, and says what it cannot know", async () => {
  const poolRef = inCluster("InClusterPrefixPool");
  await cluster.create({ kind: poolRef.kind, metadata: { name: "pool" }, spec: { prefixes: ["2001:db8::/48"] } });
  await inherit(cluster, "old", "10.0.0.1");
  const rig = await open();
  const day = (ago) => new Date(Date.now() - ago * 86_400_000).toISOString().slice(0, 10);
  const at = (ago, time) => Object.assign(rig, { skewMs: Date.parse(`${day(ago)}T${time}Z`) - Date.now() });
  await at(9, "12:00").sweep();
  await bindAll(cluster, at(5, "10:00"), ["morning"], poolRef);
  await cluster.delete(CLAIM, "morning");
  await at(5, "12:00").reconcile(CLAIM, "morning");
  await bindAll(cluster, at(5, "15:00"), ["evening"], poolRef);

  const who = async (...args) => (await rig.json("whois", ...args)).tenures.map(({ name }) => name);
  expect(await who("[2001:0DB8:0:0::ABCD]:443", "--at", day(5))).toEqual(["evening", "morning"]);
  expect(await who("2001:db8::1%eth0", "--at", `${day(5)}T12:30+01:00`)).toEqual(["morning"]);
  expect(await who("::ffff:10.0.0.1")).toEqual(["old"]);
  expect((await rig.cli("whois", "2001:db8::1", "--at", `${day(5)} 13:00`)).stdout).toContain("Nobody held");
  expect((await rig.cli("whois", "10.0.0.1", "--at", day(20))).stdout).toContain("unknown before import");
  expect(await rig.cli("whois", "10.0.0.1", "--at", "2026-02-30")).toMatchObject({ code: 2 });
});

it("does not call an address free before it is imported, and points out an inherited duplicate", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  for (const name of ["one", "other"]) await inherit(cluster, name, "10.0.0.1");
  const rig = await open();
  const stderr = expect.stringContaining("has not imported a");
  expect(await rig.cli("whois", "10.0.0.1")).toMatchObject({ stdout: "10.0.0.1: unknown before import.\n", stderr });
  expect(await rig.cli("pools")).toMatchObject({ stderr });
  expect(await rig.cli("reserve", "10.0.0.1", "--reason", "r", "--dry-run")).toMatchObject({ stderr });
  expect((await rig.cli("import", "--dry-run")).stderr).toContain("more than one object has 10.0.0.1 in a");
  await rig.sweep();
  expect(await rig.cli("whois", "10.0.0.2")).toMatchObject({
    stdout: expect.stringContaining("Nobody holds"),
    stderr: "",
  });
  expect(await rig.cli("explain", "claim/one")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/State: +contested/),
  });
});

it("whois reads no more documents when there is more history of other addresses, and nor does pools if that is over four weeks old", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, ["c"]);
  const documentsRead = async () => {
    let count = 0;
    const { read } = EmbeddedStore.prototype;
    Object.assign(EmbeddedStore.prototype, {
      read(...key) {
        return ++count && read.apply(this, key);
      },
    });

    for (const args of [["whois", "10.0.0.1"], ["pools"]]) await rig.cli(...args);
    Object.assign(EmbeddedStore.prototype, { read });

    return count;
  };
  const before = await documentsRead();
  // The forecast of `pools` goes by the last 28 days.
  rig.skewMs = -30 * 86_400_000;
  const owners = await Promise.all(
    numbered(200).map((name) =>
      rig.ledger.owner(
        { cluster: "a", group: inCluster().apiGroup, kind: CLAIM, namespace: "default", name },
        "claim-binding",
      ),
    ),
  );
  await Promise.all(
    owners.map((owner, i) =>
      owner.change("a", (draft) =>
        draft.release(draft.adopt({ uid: "u", pool: "" }, parseRange(`10.0.0.${i + 2}`)), "deleted"),
      ),
    ),
  );
  expect([before > 0, await documentsRead()]).toEqual([true, before]);
});

it("reserve takes all of a file or nothing, names whoever is in the way, and can be repeated", async () => {
  const rig = await open();
  expect(await rig.cli("reserve", "10.0.0.10", "--reason", "for a")).toMatchObject({ code: 0 });
  expect(await rig.cli("reserve", "10.0.0.10", "--reason", "for a")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Reserved 0. Skipped 1"),
  });
  expect(await rig.cli("reserve", "10.0.0.10", "--reason", "for b")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("(for a)"),
  });
  expect(await rig.cli("reserve", "--file", file("r.csv", "ip\n10.0.0.20\n10.0.0.8/30\n"))).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/r.csv:3: 10.0.0.8\/30 is already held/),
  });
  await rig.cli("reserve", "10.0.0.12", "--reason", "old");
  const inTheWay = await rig.cli(
    "reserve",
    "--file",
    file("r.csv", "ip,note\n10.0.0.12,new\n10.0.0.20,\n10.0.0.10,\n"),
  );
  expect(inTheWay.stderr).toMatch(
    /r.csv:2: 10.0.0.12 .*\(old\)\n.*r.csv:4: 10.0.0.10 .*\(for a\)\n.*nothing was reserved/,
  );
  await rig.cli("release", "10.0.0.12", "--reason", "r", "--yes");
  expect(await rig.cli("reserve", "--file", file("r.csv", "ip\n10.0.0.20\nten\n"))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("r.csv:3:"),
  });
  expect(await rig.cli("reserve", "10.0.0.30", "--reason", "x", "--space", "aa")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('did you mean "a"'),
  });
  expect(await rig.allocations()).toEqual(["10.0.0.10 10.0.0.10 reserved"]);
  await rig.cli("release", "10.0.0.10", "--reason", "retired", "--yes");
  expect((await rig.cli("whois", "10.0.0.10")).stdout).toMatch(/Reservation \(for a\).*retired/);
});

it("release refuses a living holder, also one that the ledger has not seen return, and needs consent", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, ["alive", "back", "lost"]);
  for (const name of ["back", "lost"]) await lose(rig, name);
  await inherit(cluster, "back", "10.0.0.2");
  const release = (address, ...flags) => rig.cli("release", address, "--reason", "r", ...flags);
  for (const address of ["10.0.0.1", "10.0.0.2"])
    expect(await release(address, "--yes")).toMatchObject({ code: 1, stderr: expect.stringContaining("which exists") });
  expect(await release("10.0.0.3")).toMatchObject({ code: 2, stderr: expect.stringContaining("add --yes") });
  expect(await release("10.0.0.3", "--dry-run")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Would release"),
  });
  expect(await rig.allocations()).toHaveLength(3);
});

it("lets an operator retire a cluster that is gone for good", async () => {
  const rig = await open();
  const owner = await rig.ledger.owner(
    { cluster: "gone", group: inCluster().apiGroup, kind: CLAIM, namespace: "default", name: "c" },
    "claim-binding",
  );
  await owner.change("a", (draft) => draft.adopt({ uid: "u", pool: "" }, parseRange("10.0.0.1")));
  await rig.ledger.editSpace("a", (space) => space.withMember("gone/claim-binding", { imported: false }));
  expect(await rig.cli("release", "10.0.0.1", "--reason", "r", "--yes")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("--retired"),
  });
  await rig.cli("release", "10.0.0.1", "--reason", "r", "--yes", "--retired");
  await rig.cli("import", "--forget", "gone", "--yes");
  await cluster.create(ipPool("10.0.0.0/24"));
  await bindAll(cluster, rig, ["c"]);
  expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
});

describeIf(process.platform === "linux", "run on Linux, whose `script` makes a terminal", "on a terminal", () => {
  it("asks before it releases", async () => {
    const rig = await open();
    await rig.cli("reserve", "10.0.0.10", "--reason", "r");
    const answer = (input) =>
      execFileSync(
        "script",
        ["-qc", `${process.execPath} ${BIN} release 10.0.0.10 --reason r --config ${rig.configFile}`, "/dev/null"],
        { input },
      ).toString();
    expect([answer("n\n"), await rig.allocations()]).toEqual([
      expect.stringContaining("[y/N]"),
      ["10.0.0.10 10.0.0.10 reserved"],
    ]);
    expect([answer("y\n"), await rig.allocations()]).toEqual([expect.stringContaining("Released"), []]);
  });
});

it("explain answers while the functions are down, and writes nothing", async () => {
  await cluster.create(
    ipPool("10.0.0.0/24"),
    claim("fresh"),
    claim("paused", { annotations: { "cluster.x-k8s.io/paused": "" } }),
    claim("poolless", {}, inCluster()),
  );
  const rig = await open();
  expect(await rig.json("explain", "claim/fresh")).toMatchObject([
    { state: "pending", message: expect.stringContaining("bound to 10.0.0.1") },
  ]);
  expect(await rig.json("explain", "IPAddressClaims/paused", "-n", "default")).toMatchObject([
    { state: "waiting", reason: "Paused" },
  ]);
  expect(await rig.json("explain", "claim/default/poolless")).toMatchObject([
    { reason: "PoolNotReady", advice: "Create or correct the pool." },
  ]);
  await cluster.create(claim("typo", {}, inCluster("InClusterIpPool")));
  expect((await rig.cli("explain", "claim/typo")).stdout).toContain(
    'did you mean "InClusterIPPool.ipam.cluster.x-k8s.io"',
  );
  expect(await rig.cli("explain", "ippol/x")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('did you mean "IPPool"'),
  });
  expect([
    await ready(cluster, "fresh"),
    await cluster.list("Event"),
    await cluster.get("ConfigMap", "kube-system/ipledger"),
    await rig.ledger.spaces(),
  ]).toEqual([undefined, [], undefined, []]);
});

it("doctor names missing permissions and CRDs, an unreachable cluster and a cloud that does not answer", async () => {
  await createAll(cluster.plane.admin, [{ apiVersion: "v1", kind: "ServiceAccount", metadata: { name: "powerless" } }]);
  const powerless = cluster.plane.writeKubeconfig(
    "powerless",
    await cluster.token({ namespace: "default", name: "powerless" }),
  );
  const clusters = [
    { name: "weak", kubeconfig: powerless, functions },
    {
      name: "bare",
      kubeconfig: cluster.kubeconfig,
      functions: { "egress-ip": { clusterName: "k", region: "eu-central-1" } },
    },
    { name: "down", kubeconfig: cluster.plane.writeKubeconfig("down", "t", await freePort()), functions },
  ];
  const config = writeConfig({ clusters });
  const { code, stdout } = await ipledger(["doctor", "--config", config]);
  expect([code, existsSync(join(config, "..", ".ipledger"))]).toEqual([1, false]);
  for (const line of [
    /problem +weak .*RBAC .*may not get ipaddressclaims/,
    /warning +bare .*APIs .*hostsubnets/,
    /problem +bare .*cloud .*EC2/,
    /problem +down +API server .*ECONNREFUSED/,
  ])
    expect(stdout).toMatch(line);
  expect(await ipledger(["pools", "--config", config])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("there is no ledger at"),
  });
});

it("says that Google credentials are missing, and does not crash", async () => {
  const env = {
    FIRESTORE_EMULATOR_HOST: "",
    GOOGLE_APPLICATION_CREDENTIALS: "",
    HOME: scratch(),
    CLOUDSDK_CONFIG: scratch(),
  };
  const config = writeConfig({ ledger: newFirestore(), clusters: [{ name: "a", functions }] });
  expect(await ipledger(["whois", "10.0.0.1", "--config", config], { env })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: the ledger is unavailable: Could not load the default credentials/),
  });
});

it("detach needs only a kubeconfig, spares what was never ours, and a new ledger adopts what survives", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, numbered(3));
  await inherit(cluster, "theirs", "10.9.0.1", inCluster(), { finalizers: ["ipam.cluster.x-k8s.io/ReleaseAddress"] });
  await cluster.delete(CLAIM, "c0");
  const cwd = scratch();
  const detach = (flag) => ipledger(["detach", "--kubeconfig", cluster.plane.kubeconfig, flag], { cwd });
  expect([(await detach("--dry-run")).code, await cluster.list(CLAIM)]).toMatchObject([0, { length: 4 }]);
  expect((await detach("--yes")).stdout).toContain("Detached 7 objects");
  expect((await cluster.list(CLAIM)).map(({ metadata }) => metadata.finalizers)).toEqual([
    undefined,
    undefined,
    ["ipam.cluster.x-k8s.io/ReleaseAddress"],
  ]);
  await bindAll(cluster, await open(), ["new"]);
  expect([await bindings(cluster), existsSync(join(cwd, ".ipledger"))]).toEqual([
    { c1: "10.0.0.2", c2: "10.0.0.3", theirs: "10.9.0.1", new: "10.0.0.4" },
    false,
  ]);
});

it("exits 2 for wrong usage, on stderr, and has examples in every command's help", async () => {
  expect(await ipledger(["whoiss"])).toMatchObject({
    code: 2,
    stdout: "",
    stderr: expect.stringContaining("Did you mean whois"),
  });
  for (const command of program(new Terminal([])).commands) {
    let help = "";
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help).toContain(`Examples:\n  ipledger ${command.name()}`);
  }
});

it("refuses a file whose letters it would lose, and reserves from it once its encoding is named", async () => {
  const rig = await open();
  const csv = file("old.csv", "address;note\n\u00a010.0.0.7;Büro \x80\n", "latin1");
  expect(await rig.cli("reserve", "--file", csv, "--dry-run")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/old.csv:2: .* --encoding windows-1252/),
  });
  expect(await rig.json("reserve", "--file", csv, "--encoding", "windows-1252")).toEqual([
    { space: "a", range: "10.0.0.7", reason: "Büro €" },
  ]);
  expect((await rig.cli("reserve", "--file", csv, "--encoding", "klingon")).stderr).toMatch(/old.csv: .*encoding/);
  const [released] = await rig.json("release", "10.0.0.7", "--reason", "gone", "--yes");
  expect(released).toEqual({
    owner: expect.any(Object),
    function: "",
    holding: expect.objectContaining({ note: "Büro €" }),
  });
});

it("loads an export that PowerShell has saved as UTF-16, and refuses one with a damaged byte", async () => {
  const source = await open();
  await source.cli("reserve", "10.0.0.7", "--reason", "Büro");
  const { stdout } = await source.cli("export");
  const target = await open();
  expect(await target.cli("import", file("damaged.json", stdout, "latin1"))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("cannot read"),
  });
  await target.cli("import", file("utf16.json", `\ufeff${stdout}`, "utf16le"));
  expect((await target.json("whois", "10.0.0.7")).tenures).toMatchObject([{ reason: "Büro" }]);
});
