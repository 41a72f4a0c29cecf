/** The sync against a real NetBox, with a token that has only the permissions which docs/netbox.md asks for. */
// @module-tag slow

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { formatRange } from "../../shared/ip/index.ts";
import { syncAndReport } from "../../shared/netbox/report.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { freePort } from "../../testkit/processes.ts";
import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";
import { bindAll, bindings, claim, inCluster, inherit, ipPool, numbered, ready } from "../support/claims.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { describeIf } from "../support/needs.ts";
import { HAS_NETBOX, INSTALL_NETBOX, TestNetBox } from "../support/netbox.ts";
import { ipledger, logLines, startIpledger, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const CLAIM = "IPAddressClaim";
const functions = { "claim-binding": {} };

describeIf(HAS_NETBOX, INSTALL_NETBOX, "NetBox", () => {
  const netbox = new TestNetBox();
  const cluster = useCluster("cluster-api", "ippool", "in-cluster");
  beforeAll(() => netbox.start().then(() => {}), 300_000);
  afterEach(() => netbox.reset());
  afterAll(() => netbox.stop());

  const add = (path, ...rows) => netbox.call("POST", `ipam/${path}/`, rows);
  const addAddresses = (...rows) => add("ip-addresses", ...rows.map((row) => (row.address ? row : { address: row })));
  const tagged = (slug = "ipledger") => ({ tags: [{ slug }] });
  const rowsOf = async (path) => (await netbox.call("GET", `ipam/${path}/?limit=1000`)).results;
  const shown = async (path = "ip-addresses") =>
    (await rowsOf(path)).map((row) =>
      `${row.address ?? row.prefix} ${row.status.value} ${row.description.replace(/\[ledger \w{8}\/a\]/, "[ours]")}`.trim(),
    );

  function entryWith(settings) {
    const tokenFile = join(scratch(), "netbox.token");
    writeFileSync(tokenFile, `${netbox.tokens.limited.text}\n`);
    return { space: "a", url: netbox.url, tokenFile, prefixes: ["10.0.0.0/16"], ...settings };
  }

  async function open(settings, ledger) {
    const entry = entryWith(settings);
    const rig = await openRig([{ cluster, functions }], ledger, { netbox: [entry] });
    const printed = [];
    const cli = async (...args) => {
      printed.push(await ipledger([...args, "-c", rig.configFile]));
      return printed.at(-1);
    };
    const reserved = async () => (await rig.excluded("source")).ranges.map(formatRange);
    const bind = (...names) => bindAll(cluster, rig, names);
    return Object.assign(rig, {
      entry,
      cli,
      printed,
      reserved,
      bind,
      sync: (...args) => cli("netbox", "sync", ...args),
    });
  }

  it("issues nothing before the first sync, and then nothing that NetBox has in use", async () => {
    const [vrf] = await add("vrfs", { name: "another" });
    const range = (first, last, fields) => ({ start_address: `10.${first}/8`, end_address: `10.${last}/8`, ...fields });
    await addAddresses(
      "10.0.0.1/24",
      { address: "10.0.0.2/24", status: "deprecated" },
      { address: "10.0.0.3/24", vrf: vrf.id },
      "10.9.0.1/24",
    );
    await add(
      "ip-ranges",
      range("0.0.4", "0.0.5", { status: "reserved" }),
      range("0.0.6", "0.0.9"),
      range("0.1.1", "0.1.2", { mark_populated: true }),
    );
    await add(
      "ip-ranges",
      range("0.255.250", "1.0.5", { mark_utilized: true }),
      range("0.4.1", "0.4.9", { status: "reserved", ...tagged("ipledger-pool") }),
    );
    await add(
      "prefixes",
      { prefix: "10.0.0.0/24" },
      { prefix: "10.0.2.0/24", status: "reserved" },
      { prefix: "10.0.3.0/28", mark_utilized: true },
    );
    await cluster.create(ipPool("10.0.0.0/24"));
    const rig = await open();
    await rig.bind("first");
    expect((await ready(cluster, "first")).message).toContain("first sync with NetBox");
    expect(await rig.cli("status")).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/waits for its first sync[\s\S]*never run/),
    });
    expect((await rig.sync("--dry-run")).stdout).toMatch(/a +added +10.0.0.1 +NetBox address \d+\n[\s\S]*7 added/);
    expect(await rig.reserved()).toEqual([]);

    const changes = await netbox.changes();
    expect(await rig.sync()).toMatchObject({ code: 0, stderr: "" });
    expect(await rig.reserved()).toEqual([
      "10.0.0.1-10.0.0.2",
      "10.0.0.4/31",
      "10.0.1.1-10.0.1.2",
      "10.0.2.0-10.0.3.15",
      "10.0.255.250-10.1.0.5",
    ]);
    await rig.sweep();
    await rig.bind("second");
    await rig.sync();
    expect([await bindings(cluster), await netbox.changes()]).toEqual([
      { first: "10.0.0.3", second: "10.0.0.6" },
      changes,
    ]);
    expect(await rig.cli("status")).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/\na +ok +\d+s ago +7 +0/),
    });
    expect((await rig.cli("doctor")).stdout).toMatch(/ok .* netbox: a +NetBox 4\.7/);

    await add(
      "prefixes",
      { prefix: "10.0.0.0/16" },
      { prefix: "10.0.5.0/24" },
      { prefix: "10.0.6.0/23", status: "container" },
    );
    expect((await rig.cli("reserve", "--next", "24", "--within", "10.0.0.0/16", "--reason", "r")).stdout).toContain(
      "10.0.6.0/24",
    );
    const inVrf = await open({ vrfId: vrf.id });
    await cluster.delete("ConfigMap", "kube-system/ipledger");
    await inVrf.sync();
    expect(await inVrf.reserved()).toEqual(["10.0.0.3"]);
  });

  it("mirrors what is held, quarantined, cooling and reserved, and changes only its own rows and fields", async () => {
    await cluster.create(ipPool("10.0.0.0/24", { prefix: 23 }, { annotations: { "ipledger.io/cool-down": "1h" } }));
    await addAddresses({ address: "10.0.0.1/24", description: "a tagged printer", ...tagged() });
    await addAddresses({ address: "10.0.0.2/24", description: "x [ledger 00000000/b]", ...tagged() });
    const rig = await open({ mirror: true });
    expect((await rig.sync()).stderr).toContain("nothing is mirrored for space a until it is open");
    await rig.bind("held", "cools", "vanishes");
    await rig.sweep();
    await rig.sync();
    const [, , held] = await rowsOf("ip-addresses");
    await netbox.call("PATCH", `ipam/ip-addresses/${held.id}/`, { dns_name: "db.example.com", status: "deprecated" });
    await cluster.delete(CLAIM, "cools");
    for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, "vanishes");
    await rig.sweep();
    await rig.cli("reserve", "10.0.7.0/24", "--reason", `${"é".repeat(300)}`);
    await rig.cli("reserve", "10.0.0.9", "--for", "claim/default/db");
    const before = await netbox.changes();
    expect([(await rig.sync("--dry-run")).stdout, await netbox.changes()]).toEqual([
      expect.stringContaining("2 created, 3 changed"),
      before,
    ]);
    expect(await rig.sync()).toMatchObject({ code: 0, stdout: expect.stringContaining("5 mirrored") });
    const foreign = ["10.0.0.1/24 active a tagged printer", "10.0.0.2/24 active x [ledger 00000000/b]"];
    expect(await shown()).toEqual([
      ...foreign,
      "10.0.0.3/23 active IPAddressClaim default/held in cluster a [ours]",
      "10.0.0.4/23 reserved cooling down [ours]",
      "10.0.0.5/23 reserved quarantined: IPAddressClaim default/vanishes in cluster a [ours]",
      "10.0.0.9/23 reserved reserved for IPAddressClaim default/db in cluster a [ours]",
    ]);
    expect(await shown("prefixes")).toEqual([
      expect.stringMatching(/^10.0.7.0\/24 reserved reserved: é{170} \[ours\]$/),
    ]);
    expect([(await rowsOf("ip-addresses"))[2].dns_name, await rig.reserved()]).toEqual([
      "db.example.com",
      ["10.0.0.1-10.0.0.2"],
    ]);

    const [changes, requests] = [await netbox.changes(), netbox.web.output.length];
    rig.writes.length = rig.reports.length = 0;
    await syncAndReport(rig.config.netbox[0], rig.ledger, {});
    expect([rig.writes, rig.reports, await netbox.changes()]).toEqual([[], [], changes]);
    expect(netbox.web.output.slice(requests)).not.toMatch(/POST|PATCH|DELETE/);

    for (const range of ["10.0.0.4", "10.0.0.5", "10.0.0.9", "10.0.7.0/24"])
      await rig.cli("release", range, "--reason", "r", "--yes");
    await rig.sync();
    expect([await shown(), await shown("prefixes")]).toEqual([
      [...foreign, expect.stringContaining("default/held")],
      [],
    ]);
  });

  it("reports a duplicate, keeps the holder, and takes the row over once it has the tag", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    for (const n of [1, 2]) await inherit(cluster, `c${n}`, `10.0.0.${n}`);
    const [row] = await addAddresses({ address: "10.0.0.1/24", description: "by hand" });
    const rig = await open({ mirror: true });
    await rig.sweep();
    expect(await rig.sync()).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/InUseElsewhere: 10.0.0.1 .*by hand.* default\/c1/),
    });
    expect(await shown()).toEqual(["10.0.0.1/24 active by hand", expect.stringContaining("default/c2")]);
    expect((await rig.cli("status")).stdout).toContain("1 InUseElsewhere");
    await netbox.call("PATCH", `ipam/ip-addresses/${row.id}/`, tagged());
    expect([(await rig.sync()).code, await rig.reserved(), (await shown())[0]]).toEqual([
      0,
      [],
      expect.stringContaining("default/c1"),
    ]);
    expect(await bindings(cluster)).toEqual({ c1: "10.0.0.1", c2: "10.0.0.2" });
  });

  it("keeps mirroring what a cluster holds after import --forget", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    await inherit(cluster, "held", "10.0.0.1");
    await addAddresses("10.0.9.1/24");
    const rig = await open({ mirror: true });
    await rig.sweep();
    await rig.sync();
    const before = await shown();
    const clusters = [
      {
        name: "a",
        kubeconfig: cluster.kubeconfig,
        functions: { "machine-ip": { networks: ["10.0.5.0/24,10.0.5.1"] }, "in-use": false },
      },
    ];
    const config = writeConfig({ ledger: { path: rig.config.ledger.path }, clusters, netbox: [rig.entry] });
    for (const args of [["import", "--forget", "a/claim-binding", "--yes"], ["import"], ["netbox", "sync"]])
      expect(await ipledger([...args, "-c", config])).toMatchObject({ code: 0 });
    expect([await shown(), before]).toEqual([
      before,
      expect.arrayContaining([expect.stringContaining("default/held")]),
    ]);
  });

  it("mirrors the rest of a list when somebody enters one of its addresses between the read and the write", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    for (const n of [1, 2, 3]) await inherit(cluster, `c${n}`, `10.0.0.${n}`);
    await addAddresses("10.0.9.1/24");
    const rig = await open({ mirror: true });
    await rig.sweep();
    const stall = rig.stallAt(({ method }) => method === "COMMIT");
    const syncing = syncAndReport(rig.config.netbox[0], rig.ledger, {});
    await stall.reached;
    await addAddresses("10.0.0.2/24");
    stall.resume();
    expect(await syncing).toMatchObject({
      mirrored: 2,
      findings: [{ reason: "NotMirrored", message: expect.stringMatching(/^10.0.0.2: .*400 .*Duplicate IP address/) }],
    });
    expect(await shown()).toEqual([
      expect.stringContaining("c1"),
      "10.0.0.2/24 active",
      expect.stringContaining("c3"),
      "10.0.9.1/24 active",
    ]);
  });

  it("pages through every row in batched commits, and frees many or all only when it is told to", async () => {
    await netbox.fill("10.0.0.1/16", 2100);
    const rig = await open();
    await syncAndReport(rig.config.netbox[0], rig.ledger, {});
    const size = async () => (await rig.reserved()).length;
    expect([await size(), rig.writes.length]).toEqual([2100, 13]);
    await netbox.sql("delete from ipam_ipaddress where host(address) = '10.0.0.1'");
    expect([(await rig.sync()).code, await size()]).toEqual([0, 2099]);

    await netbox.sql("delete from ipam_ipaddress where host(address)::inet > '10.0.1.0'");
    await addAddresses("10.0.0.2/24");
    expect(await rig.sync()).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/MassRelease: .* lost 1972 addresses/),
    });
    expect([(await rig.excluded("source")).size, (await rig.cli("status")).stdout]).toEqual([
      2100n,
      expect.stringMatching(/\na +failing/),
    ]);
    expect([(await rig.sync("--yes")).code, await size()]).toEqual([0, 127]);

    await netbox.reset();
    expect([(await rig.sync("--yes")).stderr, await size()]).toEqual([expect.stringContaining("NetBoxEmpty"), 127]);
    await rig.cli("release", "--source", "netbox", "--reason", "r", "--yes");
    expect([(await rig.sync()).code, await size()]).toEqual([0, 0]);
  }, 180_000);

  it("does not open a space on a first read that finds nothing, or that fails", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    for (const [settings, message] of [
      [{ vrfId: 999 }, "400 Select a valid choice"],
      [{ url: `${netbox.url}/wrong` }, "404 Not Found"],
      [{ tokenFile: "/nowhere" }, "cannot read /nowhere"],
    ]) {
      const broken = await open(settings);
      for (const command of [["netbox", "sync", "--yes"], ["doctor"]]) {
        const { code, stdout, stderr } = await broken.cli(...command);
        expect([code, stdout + stderr]).toEqual([1, expect.stringContaining(message)]);
      }
      expect((await broken.ledger.space("a")).sources.size).toBe(0);
    }
    const rig = await open();
    expect(await rig.sync()).toMatchObject({ code: 1, stderr: expect.stringContaining("the space stays closed") });
    await rig.bind("first");
    expect(await bindings(cluster)).toEqual({});
    await rig.sync("--yes");
    await rig.sweep();
    expect(await bindings(cluster)).toEqual({ first: "10.0.0.1" });
  });

  it("frees nothing after a read that breaks off", async () => {
    await netbox.fill("10.0.0.1/16", 3);
    let pages = Number.POSITIVE_INFINITY;
    // It lowers the page size, as a site may, and then fails in the middle of the addresses.
    const front = stopAfterTest(
      await serveOnLoopback("application/json", async ({ url, headers: { authorization } }) => {
        if (url.includes("ip-addresses") && pages-- <= 0) return { status: 502, body: "<html>" };
        const answer = await fetch(netbox.url + url.replace("limit=1000", "limit=2"), { headers: { authorization } });
        return { status: answer.status, body: await answer.text() };
      }),
    );
    const rig = await open({ url: front.url });
    await rig.sync();
    pages = 1;
    expect(await rig.sync("--yes")).toMatchObject({ code: 1, stderr: expect.stringContaining("502 Bad Gateway") });
    expect(await rig.reserved()).toEqual(["10.0.0.1", "10.0.0.3", "10.0.0.5"]);
  });

  it("reports the rows that a NetBox before 4.7 passes over in a list, although it answers with success", async () => {
    let hidden = [];
    const front = stopAfterTest(
      await serveOnLoopback("application/json", async ({ url, method, headers: { authorization } }, text) => {
        const rows = text && JSON.parse(text).filter(({ id }) => !hidden.includes(id));
        const headers = { authorization, "content-type": "application/json" };
        const answer = await fetch(netbox.url + url, {
          method,
          headers,
          body: text ? JSON.stringify(rows) : undefined,
        });
        return { status: answer.status, body: await answer.text() };
      }),
    );
    const rig = await open({ url: front.url, mirror: true });
    await addAddresses("10.0.9.1/24");
    await rig.sweep();
    const reserve = (...notes) => {
      const file = join(scratch(), "rows.csv");
      writeFileSync(
        file,
        ["address,note", ...notes.flatMap((note) => [`10.0.0.3,${note}`, `10.0.0.4,${note}`])].join("\n"),
      );
      return rig.cli("reserve", "--file", file);
    };
    await rig.cli("reserve", "10.0.0.1", "--reason", "one");
    await rig.cli("reserve", "10.0.0.2", "--reason", "two");
    await reserve("old");
    await rig.sync();
    hidden = (await rowsOf("ip-addresses")).filter(({ address }) => /^10.0.0.[13]\//.test(address)).map(({ id }) => id);
    await rig.cli("release", "10.0.0.1-10.0.0.2", "--reason", "gone", "--yes");
    await reserve("old", "new");
    const { code, stderr } = await rig.sync();
    expect([code, stderr.match(/(?<=NotMirrored: )[\d.]+/g)]).toEqual([1, ["10.0.0.1", "10.0.0.3"]]);
    expect((await rig.ledger.reports.sync("a").read()).sync.mirrored).toBe(3);
  });

  it("finishes a mirror that was killed in the middle, with no row twice", async () => {
    await addAddresses("10.0.9.1/24");
    const rig = await open({ mirror: true });
    await rig.sweep();
    const file = join(scratch(), "many.csv");
    writeFileSync(file, ["address", ...numbered(130, "10.0.0.")].join("\n"));
    await rig.cli("reserve", "--file", file);
    const killed = stopAfterTest(startIpledger(["netbox", "sync", "-c", rig.configFile]));
    const count = async () => Number(await netbox.sql("select count(*) from ipam_ipaddress"));
    // The first list's transaction is open once it has drawn ids, so its answer can never arrive.
    const drawn = () => netbox.sql("select last_value from ipam_ipaddress_id_seq");
    const before = await drawn();
    await expect.poll(drawn).not.toBe(before);
    await killed.stop("SIGKILL");
    await expect.poll(count).toBe(101);
    expect(await rig.sync()).toMatchObject({ code: 0, stdout: expect.stringContaining("130 mirrored (30 created") });
    expect([await count(), await rig.reserved()]).toEqual([131, ["10.0.9.1"]]);
  }, 180_000);

  it("goes on issuing with a revoked token and with NetBox down, keeps NetBox's text as text, and never shows the token", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    await addAddresses({ address: "10.0.0.1/24", description: '=cmd() \u001b[2J "%s" \u202e' });
    const rig = await open();
    const { spare, limited } = netbox.tokens;
    writeFileSync(rig.entry.tokenFile, `Bearer ${spare.text}`);
    await rig.sync();
    await netbox.call("DELETE", `users/tokens/${spare.id}/`);
    expect(await rig.sync()).toMatchObject({ code: 1, stderr: expect.stringMatching(/403 Invalid v2 token/) });
    expect(await rig.cli("status")).toMatchObject({ code: 1, stdout: expect.stringContaining("with NetBoxDenied") });
    expect(await rig.cli("doctor")).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/problem .* netbox: a .* 403/),
    });
    await rig.bind("first");

    await netbox.goDown();
    writeFileSync(rig.entry.tokenFile, limited.text);
    const port = await freePort();
    const running = stopAfterTest(startIpledger(["run", "-c", rig.configFile, "--health", `${port}`]));
    await cluster.create(claim("second"));
    await expect.poll(() => bindings(cluster)).toEqual({ first: "10.0.0.2", second: "10.0.0.3" });
    const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    expect(metrics).toMatch(/ipledger_netbox_problems_total\{space="a",reason="NetBoxUnavailable"\} [1-9]/);
    const runbook = await shellIn(cluster, rig.configFile)(blocksOf("runbook.md", "A sync with NetBox fails").join(""));
    expect(runbook).toMatch(/NetBoxUnavailable: GET .*ECONNREFUSED/);
    await netbox.serve();
    await expect
      .poll(() => logLines(running), { timeout: 150_000 })
      .toContainEqual(expect.objectContaining({ function: "netbox", space: "a", outcome: "synced" }));

    for (const command of ["whois 10.0.0.1", "pools pool", "export", "history"]) await rig.cli(...command.split(" "));
    const { stdout: table } = await rig.cli("export", "-o", "csv");
    expect(table).toContain(': =cmd() \\u001b[2J ""%s"" \\u202e"');
    const all = [running.output, ...rig.printed.flatMap(({ stdout, stderr }) => [stdout, stderr])].join();
    for (const text of ["\u001b", "\u202e", ...[spare, limited].map(({ text: token }) => token.split(".")[1])])
      expect(all).not.toContain(text);
  }, 300_000);

  it("is set up, and makes pools, as its page says", async () => {
    await add("prefixes", { prefix: "10.0.0.0/24", mark_utilized: true, ...tagged("ipledger-pool") });
    await addAddresses("10.0.0.2/24");
    const page = readFileSync(packagePath("docs", "netbox.md"), "utf8");
    const config = parse(/```yaml\n([^`]*)/.exec(page)[1].replace("https://netbox.example.com", netbox.url));
    const configFile = writeConfig(config);
    writeFileSync(join(configFile, "..", "netbox.token"), netbox.tokens.limited.text);
    const sh = shellIn(cluster, configFile);
    for (const heading of ["Set it up", "Make pools from NetBox"]) await sh(blocksOf("netbox.md", heading).join(""));
    const [{ metadata }] = await cluster.list("GlobalInClusterIPPool");
    sh.start("ipledger run");
    await cluster.create(claim("first", {}, inCluster("GlobalInClusterIPPool", metadata.name)));
    await expect.poll(() => bindings(cluster)).toEqual({ first: "10.0.0.3" });
    await sh("ipledger netbox sync");
    expect(await shown()).toEqual(["10.0.0.2/24 active", expect.stringContaining("default/first in cluster prod-a")]);
  });
});
