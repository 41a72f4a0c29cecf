import { expect } from "vitest";
import { waitFor } from "../../testkit/processes.ts";
import { bindings, claim } from "./claims.ts";

const CLAIM = "IPAddressClaim";
const KEPT_IN_A_CLUSTER = 4;

/** Users who keep creating and deleting claims in the clusters of one network, and notice duplicates and renumbering. */
export class Churn {
  /** By address: the claim whose machine uses it. */
  inUse = new Map();
  faults = [];
  counts = new Map();
  loops = [];
  isStopping = false;

  start(cluster, label) {
    this.counts.set(label, 0);
    this.loops.push(this.loop(cluster, label).catch((error) => this.faults.push(`${label}: ${error.message}`)));
  }

  async loop(cluster, label) {
    const living = [];
    const requireKept = async ({ name, address }) => {
      const now = (await bindings(cluster))[name];
      if (now !== address) this.faults.push(`${name} went from ${address} to ${now}`);
    };
    while (!this.isStopping) {
      const name = `${label}-${this.counts.get(label)}`;
      await cluster.create(claim(name));
      const address = await waitFor(name, async () => this.isStopping || (await bindings(cluster))[name]);
      if (address === true) break;
      if (this.inUse.has(address)) this.faults.push(`${name} and ${this.inUse.get(address)} both have ${address}`);
      this.inUse.set(address, name);
      this.counts.set(label, this.counts.get(label) + 1);
      if (living.push({ name, address }) <= KEPT_IN_A_CLUSTER) continue;
      const oldest = living.shift();
      await requireKept(oldest);
      this.inUse.delete(oldest.address);
      await cluster.delete(CLAIM, oldest.name);
    }
    for (const each of living) await requireKept(each);
  }

  /** Waits until each of these clusters has bound a few more claims. */
  async goesOn(...labels) {
    const before = new Map(this.counts);
    const behind = () => labels.filter((label) => this.counts.get(label) < before.get(label) + 3);
    await expect.poll(() => [behind(), this.faults]).toEqual([[], []]);
  }

  async stop() {
    this.isStopping = true;
    await Promise.all(this.loops);
  }
}
