import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { verify } from "../../app/diagnose/verify.ts";
import { fleetOver, openLedger, type ServedCluster, select, servedCluster } from "../../app/index.ts";
import { runInProcess } from "../../forwarder/in-process.ts";
import { inUse } from "../../functions/in-use/index.ts";
import { specOf } from "../../functions/node-pod-cidr/objects.ts";
import { compareWithLedger } from "../../shared/allocation/audit.ts";
import { compare } from "../../shared/base/text.ts";
import { snapshotFor } from "../../shared/controller/index.ts";
import { type LogSink, logTo } from "../../shared/controller/log.ts";
import { SWEEP } from "../../shared/controller/message.ts";
import { readableSink } from "../../shared/host/log-sinks.ts";
import { type KubeObject, NODE, nameOf } from "../../shared/kube/index.ts";
import { allocationsOf, isWithheld, type Ledger, memberName } from "../../shared/ledger/index.ts";
import { ControlPlane } from "../../testkit/control-plane.ts";
import { createAll, packagePath, readManifests } from "../../testkit/manifests.ts";
import { OFFLINE_ENVIRONMENT } from "../../testkit/offline.ts";
import { waitFor } from "../../testkit/processes.ts";
import { findProgram, obtainServers } from "../../testkit/servers.ts";
import { describeResults } from "../commands/verify.ts";
import { printText, table } from "../output.ts";
import { startDemoClouds } from "./clouds.ts";
import { deploy, PROJECT, prepareCloud, showTrace, TOPIC } from "./deployed.ts";
import { showFailover } from "./failover.ts";
import { showMigration } from "./migration.ts";
import { showPage } from "./page.ts";
import { type Defer, progress } from "./steps.ts";

const printLine = (text: string): void => printText(`${text}\n`);

export interface DemoOptions {
  stayUp: boolean;
  /** Whether to run it in the deployed shape, and not in this process. */
  cloud: boolean;
}

export async function show(folder: string, { stayUp, cloud }: DemoOptions, defer: Defer): Promise<void> {
  Object.assign(process.env, OFFLINE_ENVIRONMENT);
  if (cloud) await prepareCloud(folder, defer);
  const servers = await obtainServers(progress);
  progress("Starting etcd and kube-apiserver on 127.0.0.1…");
  const plane = await ControlPlane.create(servers, folder);
  defer(() => plane.stop());
  await plane.start();
  await createAll(plane.admin, readManifests(packagePath("infra", "crds")));

  const configFile = join(folder, "ipledger.yaml");
  const { gce, ec2 } = await startDemoClouds();
  for (const standIn of [gce, ec2]) defer(standIn.stop);
  process.env.AWS_ENDPOINT_URL = ec2.url;
  const functions = {
    "claim-binding": { metal3: true },
    "prefix-allocation": {},
    "machine-ip": { networks: ["172.16.0.0/24,172.16.0.1,172.16.0.2"] },
    "node-pod-cidr": { gceEndpoint: gce.url },
    "egress-ip": { clusterName: "demo", region: "eu-central-1" },
    "egress-ovn": { ranges: ["10.0.1.240/28"] },
  };
  const config = {
    ledger: cloud ? { firestore: { project: PROJECT } } : {},
    clusters: [{ name: "demo", kubeconfig: plane.kubeconfig, topic: cloud ? TOPIC : undefined, functions }],
  };
  writeFileSync(configFile, stringify(config));
  const selection = select({ config: configFile }, folder);
  const ledger = await openLedger(selection.config);
  const fleet = fleetOver(selection, ledger);
  defer(() => ledger.store.close());

  let isLive = false;
  const print = readableSink(process.stderr);
  const sink: LogSink = (severity, ...rest) =>
    severity === "error" || (isLive && severity !== "debug" && rest[1].object) ? print(severity, ...rest) : undefined;
  progress("Applying examples/ and running ipledger…\n");
  const examples = await createAll(plane.admin, readManifests(packagePath("examples")));
  const processes = cloud ? await deploy(folder, configFile, config, defer) : undefined;
  for (const served of fleet.clusters.map((cluster) => servedCluster(cluster, ledger, logTo(sink)))) {
    const forwarder = cloud ? undefined : runInProcess(served, logTo(sink));
    defer(() => forwarder?.stop());
    await untilSettled(served, examples);
    await untilRecorded(served);
    const rows = [...(await heldRows(served, ledger)), ...(await nodeRows(served))];
    printLine(table(["FUNCTION", "OBJECT", "ADDRESS", "FROM"], rows));
  }
  printLine(`\n${await showFailover(plane.admin, ec2.vpc)}`);
  printLine(await showMigration(plane.admin));
  if (processes) {
    printLine(`\n${await showTrace(plane.admin, processes)}`);
    const { result: results } = await verify(fleet, 30_000);
    printLine(`\n$ ipledger verify\n${describeResults(results)}`);
    if (results.some(({ passed }) => !passed)) throw new Error("a probe failed");
  }
  if (!stayUp) return progress("\nTo keep the demo up, with its web page, add --stay.");

  // The first sweeps may have met the examples half served, and the next ones are minutes away.
  for (const worker of fleet.served.flatMap(({ workers }) => workers)) await worker.handle(SWEEP, "");
  const url = await showPage(config, folder, ledger.store, defer);
  printLine(
    `\nThe web page is at ${url}\nBesides this cluster, it shows four made-up ones with two months of history.`,
  );

  const kubectl = findProgram("kubectl") ? "kubectl" : join(servers.apiServer, "..", "kubectl");
  printLine(`\nThe cluster stays up until Ctrl-C. In another terminal:\n\n  export KUBECONFIG=${plane.kubeconfig}`);
  printLine(
    `  export IPLEDGER_CONFIG_FILE=${configFile} AWS_ENDPOINT_URL=${ec2.url} AWS_ACCESS_KEY_ID=demo AWS_SECRET_ACCESS_KEY=demo`,
  );
  if (cloud)
    printLine(`  export FIRESTORE_EMULATOR_HOST=${process.env.FIRESTORE_EMULATOR_HOST} METADATA_SERVER_DETECTION=none`);
  printLine(`  ${kubectl} get ipaddressclaims\n  ${process.argv[1]} pools\n`);
  isLive = true;
  await new Promise(() => {});
}

async function untilSettled({ kube, workers }: ServedCluster, examples: KubeObject[]): Promise<void> {
  const watches = workers.flatMap(({ watches }) => watches);
  let unsettled: string[] = [];
  const isSettled = async (): Promise<boolean> => {
    unsettled = [];
    for (const { resource, summarize } of watches) {
      for (const { kind, metadata } of examples.filter((example) => example.kind === resource.kind)) {
        const object = await kube.getIfServed(resource, metadata);
        if (object && summarize(object)?.state === "unsettled") unsettled.push(`${kind} ${nameOf(metadata)}`);
      }
    }
    return unsettled.length === 0;
  };
  await waitFor("the examples", isSettled, 60_000).catch((error: unknown) => {
    throw unsettled.length > 0 ? new Error(`not bound within a minute: ${unsettled.join(", ")}`) : error;
  });
}

/** No object shows that in-use has yet to let go of a Metal3 pool which claim-binding has taken over. */
async function untilRecorded({ workers }: ServedCluster): Promise<void> {
  for (const worker of workers) {
    const [{ definition }, context] = [worker.parts, worker.context()];
    const agrees = async (): Promise<boolean> =>
      (await compareWithLedger(definition, context, snapshotFor(definition, context))).length === 0;
    await waitFor(`${definition.name}'s records`, agrees, 60_000);
  }
}

async function heldRows({ cluster, workers }: ServedCluster, ledger: Ledger): Promise<string[][]> {
  const rows: string[][] = [];
  for (const { parts } of workers) {
    const allocations = allocationsOf(await ledger.ownersOf(memberName(cluster.name, parts.definition.name)));
    const own = allocations
      .filter(({ allocation }) => !isWithheld(allocation) || parts.definition === inUse)
      .map(({ owner, allocation }) => [
        parts.definition.name,
        `${owner.kind}/${nameOf(owner)}${allocation.request ? ` (${allocation.request})` : ""}`,
        allocation.range,
        allocation.pool || "withheld from every pool",
      ]);
    rows.push(...own.sort((a, b) => compare(a.join(), b.join())));
  }
  return rows;
}

async function nodeRows({ kube }: ServedCluster): Promise<string[][]> {
  return (await kube.list(NODE)).flatMap((node) => {
    const { podCIDRs, providerID } = specOf(node);
    const cloud = providerID.startsWith("gce:") ? "GCE" : "EC2";
    return podCIDRs.map((cidr) => ["node-pod-cidr", `Node/${node.metadata.name}`, cidr, `${cloud} (a local stand-in)`]);
  });
}
