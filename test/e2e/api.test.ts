/** The page's API, and who may ask it. */
import { writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import * as z from "zod";
import { openStore } from "../../app/context.ts";
import { select, Viewer } from "../../app/index.ts";
import { renderChart } from "../support/access.ts";
import { bindAll, claim, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeIf, describeWithPostgres } from "../support/needs.ts";
import { sampleLedger, startPage } from "../support/page.ts";
import { newDatabase, PASSWORD, TestPostgres } from "../support/postgres.ts";
import { writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const TOKEN = "0123456789abcdef";
const daysAgo = (days) => new Date(Date.now() - days * 86_400_000).toISOString();

/** `fetch` cannot set the Host header. */
const statusOf = (url, headers) =>
  new Promise((resolve, reject) =>
    get(url, { headers }, (response) => resolve(response.resume().statusCode)).on("error", reject),
  );

describe("on a fleet with history", () => {
  let [ui, config] = [];
  beforeAll(async () => {
    config = await sampleLedger();
    ui = await startPage(["ui", "-c", config, "--listen", "0"]);
  });
  afterAll(() => ui.stop());
  const command = (...args) => inProcess([...args, "-o", "json"], { config });
  const json = async (...args) => JSON.parse((await command(...args)).stdout);

  it("answers every path as its OpenAPI document says", async () => {
    const { paths } = await ui.api("openapi.json");
    const examples = { q: "10.40.1.41", space: "dc1", range: "10.40.1.0/24" };
    expect(Object.keys(paths)).toEqual(
      expect.arrayContaining(["status", "spaces", "whois"].map((each) => `/api/v1/${each}`)),
    );
    for (const [path, { get: operation }] of Object.entries(paths)) {
      const required = operation.parameters.filter((each) => each.required).map(({ name }) => [name, examples[name]]);
      const answer = await ui.api(`${path.slice(8)}?${new URLSearchParams(required)}`);
      z.fromJSONSchema(operation.responses[200].content["application/json"].schema).parse(answer);
      expect((answer.items ?? answer.cells ?? [answer]).length, path).toBeGreaterThan(0);
    }
  });

  it("agrees with status, whois and pools", async () => {
    expect([(await ui.api("status")).healthy, (await command("status")).code]).toEqual([false, 1]);
    for (const args of [["10.40.1.41"], ["claim/shop/shop-39"], ["shop"], ["10.40.1.32/28", "--range"]]) {
      const { tenures } = await json("whois", ...args);
      expect(tenures).toMatchObject((await ui.api(`whois?q=${args[0]}&limit=500`)).items);
      expect(tenures.length).toBeGreaterThan(0);
    }
    const printed = await json("pools");
    const { items } = await ui.api("pools");
    expect(items.map(({ forecast }) => forecast.state)).toEqual([
      "full",
      "filling",
      "filling",
      "filling",
      "steady",
      "steady",
    ]);
    for (const { pool, free, size, forecast } of items)
      expect(printed.find((each) => each.pool === pool)).toMatchObject({ free, size, forecast });
  });

  it("pages a list without a gap or a repeat", async () => {
    const [all, first, second] = await Promise.all(
      ["limit=60", "limit=25", "limit=35&offset=25"].map((each) => ui.api(`activity?${each}`)),
    );
    expect([...first.items, ...second.items]).toEqual(all.items);
    expect([all.items.length, all.total > 200]).toEqual([60, true]);
  });

  it.each([undefined, 1, 9, 27])("counts the same in a block as inside it, %s days ago", async (days) => {
    const map = (range) => ui.api(`map?space=dc1&range=${range}${days ? `&at=${daysAgo(days)}` : ""}`);
    const blocks = (await map("10.40.4.0/22")).cells;
    for (const { range, used } of blocks)
      expect((await map(range)).cells.filter(({ state }) => state === "held")).toHaveLength(used);
    expect(blocks.reduce((sum, { used }) => sum + used, 0)).toBeCloseTo(450 - 4 * (days ?? 0), -1);
  });

  it("opens an IPv6 /48 straight to the addresses that are in use", async () => {
    const { cells } = await ui.api("map?space=dc1&range=2001:db8:40::/48");
    expect(cells.filter(({ used }) => used)).toMatchObject([
      { state: "partly", used: 18, opens: "2001:db8:40:1::/120" },
    ]);
  });

  it.each([
    ["whois", "q: is required"],
    ["whois?q=10.0.0.256", "an octet is above 255"],
    ["whois?q=a&q=b", "q: is given more than once"],
    ["whois?q=a&at=yesterday", 'at: "yesterday" is not a time'],
    ["pools?limit=501", "limit: must be a whole number from 1 to 500"],
    ["pools?offset=x", "offset: must be a whole number"],
    ["pools?spce=dc1", 'did you mean "space"'],
    ["subnets?space=dc2", 'there is no space "dc2"'],
    ["map?space=dc1&range=10.40.1.5/24", "has host bits set"],
  ])("answers %s with a 400 that names the cause", async (path, cause) => {
    const response = await fetch(`${ui.url}api/v1/${path}`);
    expect([response.status, (await response.json()).message]).toEqual([400, expect.stringContaining(cause)]);
  });

  it("refuses a write and a stranger's host name, and sends a strict policy", async () => {
    expect((await fetch(`${ui.url}api/v1/status`, { method: "POST" })).status).toBe(405);
    const hosts = ["evil.example", "127.0.0.1.evil.example", "localhost:1", "[::1]:1"];
    expect(await Promise.all(hosts.map((host) => statusOf(ui.url, { host })))).toEqual([403, 403, 200, 200]);
    expect((await fetch(ui.url)).headers.get("content-security-policy")).toMatch(/^default-src 'none'(?!.*unsafe)/);
  });

  it("asks for the token in its file, and follows a new one", async () => {
    const file = join(scratch(), "token");
    writeFileSync(file, `\uFEFF${TOKEN}\r\n`);
    const { url } = stopAfterTest(
      await startPage(["ui", "-c", config, "--listen", "0", "--token-file", file, "--host", "ipam.example"]),
    );
    const asking = (authorization, path = "") => statusOf(url + path, { host: "ipam.example", authorization });
    const basic = `Basic ${btoa(`me:${TOKEN}`)}`;
    const statuses = [asking(""), asking("Bearer x", "api/v1/status"), asking(`Bearer ${TOKEN}`), asking(basic)];
    expect(await Promise.all(statuses)).toEqual([401, 401, 200, 200]);
    writeFileSync(file, "");
    expect(await asking("Bearer ")).toBe(503);
    writeFileSync(file, `${TOKEN}2`);
    expect([await asking(basic), await asking(`Bearer ${TOKEN}2`)]).toEqual([401, 200]);
  });

  it.each([
    [["ui", "--listen", "*:0"], "add --token-file FILE"],
    [["run", "--ui", "0.0.0.0:0"], "--ui-behind-proxy"],
    [["ui", "--listen", "0", "--token-file", "/dev/null"], "at least 16 characters"],
    [["run", "--ui-behind-proxy"], "need --ui"],
  ])("does not start as %j", async (args, cause) => {
    // With a config that does not exist, a broken guard would fail on that, and not go on to listen.
    expect(await inProcess(args, { config: "/nowhere" })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(cause),
    });
  });

  it("reads the ledger once for ten viewers, and never all of it", async () => {
    const selection = select({ config }, "/");
    const store = await openStore(selection.config);
    stopAfterTest(store, () => store.close());
    const scansFor = async (viewers) => {
      const scans = [];
      const scan = (collection, query) => scans.push([collection, query.tags]) && store.scan(collection, query);
      const viewer = new Viewer(selection, Object.assign(Object.create(store), { scan }));
      await Promise.all(Array.from({ length: viewers }, () => Promise.all([viewer.pools(), viewer.activity()])));
      return scans;
    };
    const alone = await scansFor(1);
    expect(await scansFor(10)).toHaveLength(alone.length);
    expect(alone.filter(([collection, tags]) => ["owners", "history"].includes(collection) && !tags)).toEqual([]);
  });
});

describeEachStore("the API", (newLedger) => {
  const cluster = useCluster("cluster-api", "ippool");

  it("shows what the functions have done, and no longer a waiter that has been served", async () => {
    await cluster.create(ipPool("10.0.0.0/30"));
    const rig = await openRig([{ cluster, functions: { "claim-binding": {} } }], newLedger());
    await rig.sweep();
    await bindAll(cluster, rig, ["a", "b", "c"]);
    await cluster.create(claim("d"));
    await rig.reconcile("IPAddressClaim", "d");
    await cluster.delete("IPAddressClaim", "a");
    for (const name of ["a", "c"]) await rig.reconcile("IPAddressClaim", name);
    const ui = stopAfterTest(await startPage(["ui", "-c", rig.configFile, "--listen", "0"]));
    expect(
      await Promise.all(["status", "waiters", "whois?q=a", "activity", "map?space=a&range=10.0.0.0/30"].map(ui.api)),
    ).toMatchObject([
      { healthy: true, waiters: 1 },
      { items: [{ object: "IPAddressClaim/default/d", reason: "PoolExhausted" }] },
      { items: [{ range: "10.0.0.1", state: "ended" }] },
      { items: ["allocated", "released", "allocated", "allocated"].map((kind) => ({ kind })) },
      { cells: [{ state: "outside" }, { holder: { name: "c" } }, { holder: { name: "b" } }, { state: "outside" }] },
    ]);
  });
});

describeWithPostgres("the API on PostgreSQL", () => {
  it("needs only the right to select, says when the database is down, and recovers", { tags: ["slow"] }, async () => {
    const server = stopAfterTest(await new TestPostgres().create());
    const [ledger, clusters] = [newDatabase(server.port), [{ name: "a", functions: { "claim-binding": {} } }]];
    await inProcess(["reserve", "10.0.0.9", "--reason", "printer"], { config: writeConfig({ ledger, clusters }) });
    const url = Object.assign(new URL(ledger.postgres.url), { username: "reader" });
    const grant = `create role reader login password '${PASSWORD}'; grant select on ipledger_documents to reader`;
    await server.sql(grant, url.pathname.slice(1));
    const config = writeConfig({ ledger: { postgres: { url: url.href } }, clusters });
    const ui = stopAfterTest(await startPage(["ui", "-c", config, "--listen", "0"]));
    const [ask, found] = [() => ui.api("whois?q=10.0.0.9"), { items: [{ reason: "printer" }] }];
    expect(await ask()).toMatchObject(found);
    await server.crash();
    await expect.poll(ask).toEqual({ code: "LedgerUnavailable", message: expect.not.stringContaining("hunter2") });
    await server.start();
    await expect.poll(ask).toMatchObject(found);
  });
});

describeIf(toolPath("deploy"), INSTALL_TOOLS, "the chart's page", () => {
  const cluster = useCluster("cluster-api", "ippool");
  const clusters = [{ name: "a", functions: { "claim-binding": {} } }];
  function rendered(ui) {
    const objects = renderChart("r", "ipam", { mode: "run", cluster: "a", config: { clusters }, ui });
    const { args } = objects.find(({ kind }) => kind === "Deployment").spec.template.spec.containers[0];
    return [args.filter((each) => each.startsWith("--ui")), objects.some(({ kind }) => kind === "Service")];
  }

  it("is off by default, and stays on the pod's loopback without a token or a proxy", () => {
    expect([rendered({}), rendered({ enabled: true })]).toEqual([
      [[], false],
      [["--ui=127.0.0.1:8080"], false],
    ]);
  });

  it("answers under the Service's name and those given, to whoever has the token", async () => {
    const [args, hasService] = rendered({ enabled: true, tokenSecretName: "s", hosts: ["ipam.example"] });
    const file = join(scratch(), "token");
    writeFileSync(file, TOKEN);
    const local = args.map((each) => each.replace("*:8080", "127.0.0.1:0").replace("/var/run/ui/token", file));
    const config = writeConfig({ clusters: [{ ...clusters[0], kubeconfig: cluster.kubeconfig }] });
    const { url } = stopAfterTest(await startPage(["run", "-c", config, ...local]));
    const asking = (host, token = TOKEN) => statusOf(url, { host, authorization: `Bearer ${token}` });
    const statuses = [
      asking("ipledger-ui.ipam.svc"),
      asking("ipam.example"),
      asking("ipam.example", "x"),
      asking("other"),
    ];
    expect([hasService, await Promise.all(statuses)]).toEqual([true, [200, 200, 401, 403]]);
  });
});
