/** The page's API, on a large fleet. */
import { openLedger } from "../../app/context.ts";
import { select, Viewer } from "../../app/index.ts";
import { inChunks } from "../../shared/base/lists.ts";
import { formatAddress, IpSet, parseRange, single } from "../../shared/ip/index.ts";
import { historyWrite, ownerWrite } from "../../shared/ledger/documents.ts";
import { membershipsOf, withRecord } from "../../shared/ledger/index.ts";
import { configDigest } from "../../shared/worker/report.ts";
import { servePage } from "../../web/server.ts";
import { numbered } from "../support/claims.ts";
import { startPage } from "../support/page.ts";
import { newDatabase, TestPostgres } from "../support/postgres.ts";
import { writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { median, peakMegabytes, repeat, report, round, seconds } from "./report.ts";

const [CLUSTERS, EACH, YEAR_MS] = [200, 500, 365 * 86_400_000];
const weekAgo = new Date(Date.now() - 7 * 86_400_000).toISOString();

/** By view: all that it asks for. */
const VIEWS = {
  overview: ["status", "findings", "waiters", "pools"],
  space: ["spaces?space=dc1", "subnets?space=dc1", "pools?space=dc1"],
  "/24": ["map?space=dc1&range=10.0.4.0/24"],
  "/8": ["map?space=dc1&range=10.0.0.0/8"],
  "/48": ["map?space=dc1&range=2001:db8::/48"],
  "/8 a week ago": [`map?space=dc1&range=10.0.0.0/8&at=${weekAgo}`],
  address: ["whois?q=10.0.4.8"],
  name: ["whois?q=m7-c1"],
  clusters: ["clusters"],
  activity: ["activity"],
};

/** One space. Each address has had one earlier owner, and changed hands at some time in the last year. */
async function fill(ledger, clusters) {
  const [now, taken] = [Date.now(), []];
  const at = (ms) => new Date(now - ms).toISOString();
  await ledger.editMeta("ledger", () => "bench");
  const records = clusters.map(({ functions: _, ...rest }) => ({ ...rest, uid: rest.name, epoch: 1, formerNames: [] }));
  await ledger.editClusters((before) => records.reduce((all, record) => withRecord(all, record), before));
  for (const [i, cluster] of clusters.entries()) {
    const offer = parseRange(i % 10 ? `10.${i >> 6}.${(i % 64) * 4}.0/22` : `2001:db8:0:${i.toString(16)}::/64`);
    const writes = numbered(EACH, "m").flatMap((prefix, n) => {
      const [address, ago] = [offer.first + BigInt(2 * n), (((i * EACH + n) * 0.618034) % 1) * YEAR_MS];
      const key = {
        cluster: cluster.name,
        group: "ipam.cluster.x-k8s.io",
        kind: "IPAddressClaim",
        namespace: "default",
        name: `${prefix}-${cluster.name}`,
      };
      const holding = {
        tenure: key.name,
        space: "dc1",
        range: formatAddress(address),
        pool: "InClusterIPPool/default/p",
        uid: key.name,
        state: "held",
        since: at(ago),
        origin: "allocated",
      };
      const earlier = { ...holding, tenure: `old-${key.name}`, since: at(ago + YEAR_MS / 10) };
      taken.push(single(address));
      return [
        ownerWrite({
          format: 3,
          key,
          function: "claim-binding",
          revision: 1,
          updated: at(0),
          holdings: [holding],
          alarms: [],
        }),
        historyWrite(
          {
            format: 3,
            owner: { ...key, name: earlier.tenure },
            holding: earlier,
            until: at(ago + 1000),
            reason: "its claim was deleted",
          },
          400,
        ),
      ];
    });
    for (const batch of inChunks(writes, 500)) await ledger.store.commit(batch);
    for (const name of Object.keys(cluster.scopes)) {
      const pools =
        name === "in-use"
          ? []
          : [{ name: "InClusterIPPool/default/p", space: "dc1", addresses: IpSet.of([offer]).pack(), waiting: 0 }];
      await ledger.reports.sweep(cluster.name, name).edit(() => ({
        ...{
          cluster: cluster.name,
          function: name,
          version: "0",
          config: configDigest(cluster, cluster.functions[name]),
        },
        sweep: { at: at(0), waiters: 0, findings: {}, pools, poolsLeftOut: 0 },
      }));
    }
  }
  const members = clusters.flatMap((each) =>
    membershipsOf(each).map(({ member }) => [member, { imported: true, completeSince: at(YEAR_MS) }]),
  );
  await ledger.editSpace("dc1", (space) =>
    space.with({ taken: IpSet.of(taken), members: Object.fromEntries(members) }),
  );
}

function load(url, paths) {
  return Promise.all(
    paths.map(async (path) => {
      const response = await fetch(`${url}api/v1/${path}`);
      const body = await response.text();
      if (!response.ok || (body.includes('"total":0') && !/findings|waiters/.test(path)))
        throw new Error(`${path}: ${body}`);
    }),
  );
}

const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** How many documents are read in 20 s while this many pages show the overview, each refreshing at a moment of its own. */
async function documentsRead(selection, store, pages) {
  let documents = 0;
  const counting =
    (method) =>
    async (...args) => {
      const found = await store[method](...args);
      documents += found.length;
      return found;
    };
  const viewer = new Viewer(
    selection,
    Object.assign(Object.create(store), { get: counting("get"), scan: counting("scan") }),
  );
  const server = await servePage({ listen: { host: "127.0.0.1", port: 0 } }, () => viewer);
  await viewer.pools();
  await wait(5100);
  documents = 0;
  const end = performance.now() + 20_000;
  await Promise.all(
    numbered(pages).map(async (_, i) => {
      for (await wait(i * 500); performance.now() < end; await wait(5000)) await load(server.url, VIEWS.overview);
    }),
  );
  server.close();
  return documents;
}

export async function page(repeats) {
  const postgres = await new TestPostgres().create();
  const ledgers = [];
  for (const [kind, where] of Object.entries({
    "the embedded ledger": { path: scratch() },
    PostgreSQL: newDatabase(postgres.port),
  })) {
    const clusters = numbered(CLUSTERS).map((name) => ({ name, space: "dc1", functions: { "claim-binding": {} } }));
    const config = writeConfig({ ledger: where, clusters });
    const selection = select({ config }, "/");
    const ledger = await openLedger(selection.config);
    await fill(ledger, selection.clusters);
    ledgers.push({ kind, config, selection, store: ledger.store, times: {} });
  }
  for (const each of ledgers)
    each.start = await seconds(async () =>
      Object.assign(each, { ui: await startPage(["ui", "-c", each.config, "--listen", "0"]) }),
    );
  for (const [view, paths] of Object.entries(VIEWS)) {
    await repeat(repeats, async () => {
      // By then the server shares no earlier read.
      await wait(5100);
      for (const { ui, times } of ledgers)
        times[view] = [...(times[view] ?? []), await seconds(() => load(ui.url, paths))];
    });
  }
  for (const { kind, ui, times, start } of ledgers) {
    const listed = Object.entries(times).map(([view, all]) => `${view} ${round(median(all))}`);
    const slowest = Math.max(...Object.values(times).flat());
    const measured = `${listed.join(", ")} s; ${round(slowest)} s at most; it starts in ${round(start)} s, and takes ${round(peakMegabytes(ui))} MB`;
    report(`A view's data, on ${kind}`, measured, "1 s", slowest < 1);
    await ui.stop();
  }
  const [one, ten] = await Promise.all(
    [1, 10].map((pages) => documentsRead(ledgers[0].selection, ledgers[0].store, pages)),
  );
  report(
    "Documents that open overviews read in 20 s",
    `${one} for one page, ${ten} for ten`,
    "little more",
    ten < 1.3 * one,
  );
  for (const { store } of ledgers) await store.close();
  await postgres.stop();
}
