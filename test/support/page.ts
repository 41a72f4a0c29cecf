import { openStore } from "../../app/context.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { readConfig } from "../../shared/host/config.ts";
import { SAMPLE_CLUSTERS, SampleFleet } from "../../testkit/sample-fleet.ts";
import { startIpledger, writeConfig } from "./processes.ts";
import { scratch } from "./scratch.ts";

const URL_IN_OUTPUT = /http:\/\/\S+?:\d+\//;

/** Returns the config of an embedded ledger that has the demo's made-up fleet. */
export async function sampleLedger() {
  const clusters = SAMPLE_CLUSTERS.map((each) => ({ ...each, kubeconfig: "/nowhere" }));
  const file = writeConfig({ ledger: { path: scratch() }, clusters });
  const config = readConfig(file, FUNCTIONS);
  const store = await openStore(config);
  await new SampleFleet(store, config).play();
  await store.close();
  return file;
}

/** A command that serves the page, once it does. `api` returns the JSON of a path under /api/v1/. */
export async function startPage(args, options) {
  const daemon = startIpledger(args, options);
  await daemon.ready(() => URL_IN_OUTPUT.test(daemon.output));
  const [url] = URL_IN_OUTPUT.exec(daemon.output);
  return Object.assign(daemon, { url, api: async (path) => (await fetch(`${url}api/v1/${path}`)).json() });
}
