/** `npm run bench`. docs/figures.md has the method. */

import { rmSync } from "node:fs";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { connect } from "../../shared/host/assemble.ts";
import { INSTALL_EMULATORS, startEmulators } from "../../testkit/emulators.ts";
import { OFFLINE_ENVIRONMENT } from "../../testkit/offline.ts";
import { scratch } from "../support/scratch.ts";
import { burst, oneByOne } from "./claims.ts";
import { coldStart } from "./cold-start.ts";
import { costs } from "./costs.ts";
import { fleetOfClaims, fleetOfNodes } from "./fleet.ts";
import { growth, transfer } from "./growth.ts";
import { discoveredFleet, postgresCost, takeover } from "./hub.ts";
import { inUseCost } from "./in-use.ts";
import { failover, hangingWebhook, silentCluster } from "./neighbours.ts";
import { netboxSync } from "./netbox.ts";
import { page } from "./page.ts";
import { percentile, repeat, round, spread } from "./report.ts";
import { status } from "./status.ts";
import { congestion, deployedThroughput, idleForwarder, largeBurst, latency, throughput } from "./throughput.ts";

const options = {
  kubeconfig: { type: "string" },
  repeats: { type: "string", default: "3" },
  claims: { type: "string", default: "1000" },
  clusters: { type: "string", default: "200" },
};
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const repeats = Number(values.repeats);

if (values.kubeconfig) {
  const kube = connect(values);
  const runs = await repeat(repeats, () => burst(kube, Number(values.claims), "other"));
  for (const step of ["bind", "release"])
    console.log(`${values.claims} claims, ${step}: ${spread(runs.map((run) => run[step]))} s`);
  const times = await oneByOne(kube, 200);
  console.log(`One claim: median ${round(percentile(times, 0.5))} ms, p99 ${round(percentile(times, 0.99))} ms`);
  console.log("The namespaces ipledger-bench-* are left for you to delete.");
} else {
  const parts = {
    throughput,
    deployed: deployedThroughput,
    "in-use": inUseCost,
    large: largeBurst,
    "slow-commits": () => congestion("landed", "one commit a second landing on the space"),
    "slow-attempts": () => congestion("attempts", "one attempt a second on the space, lost ones included"),
    latency,
    forwarder: idleForwarder,
    costs,
    webhook: hangingWebhook,
    silent: silentCluster,
    failover,
    fleet: () => fleetOfClaims(Number(values.clusters)),
    nodes: fleetOfNodes,
    growth,
    transfer,
    postgres: postgresCost,
    takeover,
    hub: () => discoveredFleet(Number(values.clusters)),
    status,
    page,
    netbox: netboxSync,
    "cold-start": coldStart,
  };
  const unknown = positionals.find((name) => !(name in parts));
  if (unknown) throw new Error(`there is no part "${unknown}": choose from ${Object.keys(parts).join(", ")}`);
  const emulators = await startEmulators();
  if (!emulators) throw new Error(INSTALL_EMULATORS);
  Object.assign(process.env, OFFLINE_ENVIRONMENT, emulators.env, { IPLEDGER_TEST_SCRATCH: scratch() });
  console.log(
    `${cpus().length} cores of ${cpus()[0].model}, Node ${process.version}, ${repeats} repeats\n\n| Work | Measured | Target | Met |\n|---|---|---|---|`,
  );
  for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) await parts[name](repeats);
  await emulators.stop();
  rmSync(process.env.IPLEDGER_TEST_SCRATCH, { recursive: true });
}
process.exit();
