// @module-tag slow
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { callPubSub } from "../../testkit/emulators.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { findProgram } from "../../testkit/servers.ts";
import { renderChart } from "../support/access.ts";
import { bindAll, bindings, claim, ipPool } from "../support/claims.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeIf, describeWithEmulators } from "../support/needs.ts";
import { newFirestore, startService } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const functions = { "claim-binding": {} };
const read = (...parts) => readFileSync(packagePath(...parts), "utf8");

function promtool(args, input) {
  const { status, stdout, stderr } = spawnSync("promtool", args, { input, encoding: "utf8" });
  expect(status, stdout + stderr).toBe(0);
}

function rendered() {
  const monitoring = { serviceMonitor: true, rules: true, dashboard: true, runbookUrl: "https://example.com/runbook" };
  const objects = renderChart("r", "n", {
    mode: "run",
    cluster: "a",
    deployment: "prod",
    config: { clusters: [{ name: "a", functions }] },
    monitoring,
  });
  const find = (kind, name = "ipledger") => objects.find((each) => each.kind === kind && each.metadata.name === name);
  const rulesFile = join(scratch(), "rules.yaml");
  writeFileSync(rulesFile, stringify(find("PrometheusRule").spec));
  const { panels } = JSON.parse(find("ConfigMap", "ipledger-dashboard").data["ipledger.json"]);
  return {
    find,
    rulesFile,
    rules: find("PrometheusRule").spec.groups[0].rules,
    queries: panels.map(({ targets: [{ expr }] }) => expr),
  };
}

/** By alert: series that must raise it after 20 minutes, series that must not, and the labels that it then has. */
const CASES = {
  PoolNearlyFull: [{ "pool_used_ratio{}": "0.9x20" }, { "pool_used_ratio{}": "0.899x20" }],
  LongWait: [{ "oldest_wait_seconds{}": "600x20" }, { "oldest_wait_seconds{}": "599x20" }],
  EgressAlarm: [{ 'findings{reason="Alarm"}': "1x20" }, { 'findings{reason="Leaked"}': "1x20" }, { reason: "Alarm" }],
  AddressInDoubt: [
    { 'findings{reason="Quarantined"}': "1x20" },
    { 'findings{reason="Alarm"}': "1x20" },
    { reason: "Quarantined" },
  ],
  SweepOrPublishFails: [
    { 'sweeps_total{outcome="failed"}': "0x15 1x5" },
    {
      'sweeps_total{outcome="failed"}': "0 1x19",
      'sweeps_total{outcome="swept"}': "0+1x20",
      "publish_failures_total{}": "3x20",
    },
    { outcome: "failed" },
  ],
  ReconcilesFail: [
    { 'findings{reason="ReconcilesFail"}': "1x20" },
    { 'findings{reason="Leaked"}': "1x20" },
    { reason: "ReconcilesFail" },
  ],
  LedgerMismatch: [
    { 'problem{reason="LedgerMismatch"}': "1x20" },
    { 'problem{reason="LedgerMismatch"}': "1x10 stale" },
    { reason: "LedgerMismatch" },
  ],
  LedgerBehind: [{ "ledger_behind_timestamp_seconds{}": "0x20" }, { "ledger_behind_timestamp_seconds{}": "-601x20" }],
  NetBoxSync: [{ "netbox_problems_total{}": "1x10 2x10" }, { "netbox_problems_total{}": "1 2x19" }],
  ...Object.fromEntries(
    ["ClusterUnserved", "ConfigRefused"].map((reason) => [
      reason,
      [
        { [`problem{reason="${reason}"}`]: "1x20" },
        { 'problem{reason="LedgerMismatch"}': "1x20" },
        { job: undefined, namespace: undefined },
      ],
    ]),
  ),
  ForwarderSilent: [
    { 'watches_fresh{cluster="a"}': "1x5 0x15", 'watches_fresh{cluster="b"}': "1x20" },
    { "watches_fresh{}": "1x12 0x8" },
    { job: undefined, namespace: undefined },
  ],
  SweepsMissing: [
    { "last_sweep_timestamp_seconds{}": "60x20", "sweep_period_seconds{}": "240x20" },
    { "last_sweep_timestamp_seconds{}": "_x16 0x4", "sweep_period_seconds{}": "_x16 60x4" },
  ],
  BacklogOld: [{ "backlog_age_seconds{}": "0+16x20" }, { "backlog_age_seconds{}": "0+15x20" }],
};

describeIf(
  toolPath("deploy") && findProgram("promtool") && findProgram("prometheus"),
  `put prometheus and promtool on PATH, ${INSTALL_TOOLS}`,
  "monitoring",
  () => {
    const cluster = useCluster("cluster-api", "ippool");

    it("has a rule for each of the cloud's alerts, which fires when it should and only then", () => {
      const { rules, rulesFile } = rendered();
      const { DeadLetters: _, ...alerts } = parse(read("infra", "chart", "alerts.yaml"));
      expect(rules.map(({ alert }) => alert).sort()).toEqual(
        Object.keys(alerts)
          .map((name) => `Ipledger${name}`)
          .sort(),
      );
      const tests = Object.entries(alerts).flatMap(([name, { title, advice, runbook }]) => {
        const [firing, quiet, labels] = CASES[name];
        const raised = {
          exp_labels: {
            severity: "warning",
            deployment: "prod",
            cluster: "a",
            job: "ipledger",
            namespace: "n",
            ...labels,
          },
          exp_annotations: {
            summary: `prod: ${title}`,
            description: advice,
            runbook_url: `https://example.com/runbook#${runbook}`,
          },
        };
        const test = (input, expected) => ({
          interval: "1m",
          input_series: Object.entries(input).map(([series, values]) => ({
            series: `ipledger_${series.replace("{", '{job="ipledger",namespace="n",')}`,
            values,
          })),
          alert_rule_test: [{ eval_time: "20m", alertname: `Ipledger${name}`, exp_alerts: expected }],
        });
        const byPublish =
          name === "SweepOrPublishFails"
            ? [
                test({ "publish_failures_total{}": "0x15 1x5" }, [
                  { ...raised, exp_labels: { ...raised.exp_labels, outcome: undefined } },
                ]),
              ]
            : [];
        const { exp_labels: labelled } = raised;
        const byAbsence =
          name === "ForwarderSilent"
            ? [
                test({ "watches_fresh{}": "1x5 stale" }, [
                  { ...raised, exp_labels: { ...labelled, job: "ipledger", namespace: "n" } },
                ]),
              ]
            : [];
        return [test(firing, [raised]), test(quiet, []), ...byPublish, ...byAbsence];
      });
      const file = join(scratch(), "tests.yaml");
      writeFileSync(file, stringify({ rule_files: [rulesFile], tests }, { aliasDuplicateObjects: false }));
      promtool(["check", "rules", rulesFile]);
      promtool(["test", "rules", file]);
    });

    it("is scraped by a real Prometheus, in which every panel has data and the right alerts fire", async () => {
      const ledger = { path: scratch() };
      await cluster.create(ipPool("10.0.0.0/30"));
      await bindAll(cluster, await openRig([{ cluster, functions }], ledger), ["secret-name", "lost", "waiter"]);
      for (const kind of ["IPAddressClaim", "IPAddress"]) await cluster.vanish(kind, "lost");
      const daemon = stopAfterTest(
        await startService("run", {
          ledger,
          logLevel: "error",
          clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }],
        }),
      );
      await expect.poll(daemon.metrics).toContain("ipledger_pool_size{");
      const metrics = await daemon.metrics();
      promtool(["check", "metrics"], metrics);
      expect(metrics).not.toMatch(/secret-name|lost"|waiter"/);

      const { find, rules, rulesFile, queries } = rendered();
      const emitted = metrics.match(/(?<=^# TYPE )\w+/gm);
      const used = [...queries, ...rules.map(({ expr }) => expr)].join().match(/ipledger_\w+/g);
      expect(used.filter((name) => !emitted.includes(name.replace(/_bucket$/, "")))).toEqual([]);
      expect(
        read("docs", "monitoring.md")
          .match(/ipledger_\w+/g)
          .sort(),
      ).toEqual(emitted.sort());

      // The operator would make this job of the ServiceMonitor: it is named after the Service that it selects.
      const [service, monitor, pod] = [find("Service"), find("ServiceMonitor"), find("Deployment").spec.template];
      const [{ path, port }] = monitor.spec.endpoints;
      expect([monitor.spec.selector.matchLabels, service.spec.selector]).toEqual([
        service.metadata.labels,
        pod.metadata.labels,
      ]);
      expect(service.spec.ports.find(({ name }) => name === port).targetPort).toBe(
        pod.spec.containers[0].ports[0].name,
      );
      const job = {
        job_name: service.metadata.name,
        metrics_path: path,
        static_configs: [{ targets: [`127.0.0.1:${daemon.port}`], labels: { namespace: "n" } }],
      };
      const [folder, address] = [scratch(), `127.0.0.1:${await freePort()}`];
      writeFileSync(
        join(folder, "config.yaml"),
        stringify({
          global: { scrape_interval: "1s", evaluation_interval: "1s" },
          rule_files: [rulesFile],
          scrape_configs: [job],
        }),
      );
      const flags = [
        `--config.file=${folder}/config.yaml`,
        `--storage.tsdb.path=${folder}/data`,
        `--web.listen-address=${address}`,
      ];
      const prometheus = stopAfterTest(new Daemon("prometheus", flags));
      await prometheus.ready(async () => (await fetch(`http://${address}/-/ready`)).ok);
      const query = async (text) =>
        (await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query: text })}`)).json()).data
          .result;
      const valuesOf = (...names) =>
        Promise.all(names.map(async (name) => (await query(`ipledger_${name}`))[0]?.value[1]));
      await expect
        .poll(() =>
          valuesOf('pool_size{pool="IPPool/default/pool"}', "pool_free", "pool_used_ratio", "pool_waiters", "waiters"),
        )
        .toEqual(["2", "0", "1", "1", "1"]);
      const empty = async () =>
        (
          await Promise.all(
            queries.map(async (each) => ((await query(each.replaceAll("$cluster", ".*"))).length > 0 ? [] : [each])),
          )
        ).flat();
      await expect.poll(empty).toEqual([]);
      await expect
        .poll(async () => (await query('ALERTS{alertstate="firing"}')).map(({ metric }) => metric.alertname).sort())
        .toEqual(["IpledgerAddressInDoubt", "IpledgerPoolNearlyFull"]);

      await cluster.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.0.0/29" } });
      await expect.poll(() => bindings(cluster)).toHaveProperty("waiter");
      await expect.poll(() => valuesOf('results_total{outcome="bound"}')).toEqual(["1"]);
    });

    describeWithEmulators("the forwarder's metrics", () => {
      it("show a backlog while it cannot publish, and none afterwards", async () => {
        const topic = `projects/${newFirestore().firestore.project}/topics/late`;
        await cluster.create(claim("c"));
        const daemon = stopAfterTest(
          await startService("forward", {
            clusters: [{ name: "a", kubeconfig: cluster.forwarderKubeconfig, topic, functions }],
          }),
        );
        const value = async (name) =>
          Number(new RegExp(`^ipledger_${name}\\S* (.*)`, "m").exec(await daemon.metrics())?.[1]);
        for (const name of ["publish_failures_total", "backlog_age_seconds", "watches_fresh"])
          await expect.poll(() => value(name)).toBeGreaterThan(0);
        promtool(["check", "metrics"], await daemon.metrics());
        expect(await value("published_total")).toBe(0);
        await callPubSub("PUT", topic);
        await expect.poll(() => value("backlog_age_seconds")).toBe(0);
        expect(await value("published_total")).toBeGreaterThan(1);
      });
    });
  },
);
