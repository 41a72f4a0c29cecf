/** The demo's web page. It shows the demo's ledger, and over it a made-up fleet that exists only in this process's memory. */

import { Viewer } from "../../app/index.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { parseConfig } from "../../shared/host/config.ts";
import type { Store } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { SAMPLE_CLUSTERS, SampleFleet } from "../../testkit/sample-fleet.ts";
import { servePage } from "../../web/server.ts";
import type { Defer } from "./steps.ts";

/** Returns its URL. */
export async function showPage(
  given: { clusters: object[] },
  folder: string,
  real: Store,
  defer: Defer,
): Promise<string> {
  const text = JSON.stringify({ ...given, clusters: [...given.clusters, ...SAMPLE_CLUSTERS] });
  const config = parseConfig(text, FUNCTIONS, "the demo", folder);
  // The made-up history goes by the clock that is set back, also where the real store has one of its own.
  const store = Object.assign(new MemoryStore(real), { time: (now: number) => ({ now, reached: now }) });
  const sample = new SampleFleet(store, config);
  await sample.play();
  const timer = setInterval(() => void sample.report(), 60_000);
  defer(() => clearInterval(timer));
  const viewer = new Viewer({ config, clusters: config.clusters }, store);
  const server = await servePage({ listen: { host: "127.0.0.1", port: 0 }, flagPrefix: "--" }, () => viewer);
  defer(server.close);
  return server.url;
}
