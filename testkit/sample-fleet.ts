/** A made-up fleet with two months of history, for the demo's web page. The real ledger code writes it, by a clock that is set back. */

import { systemClock } from "../shared/base/clock.ts";
import { VERSION } from "../shared/base/version.ts";
import type { PoolView } from "../shared/controller/index.ts";
import { ledgerOver } from "../shared/host/assemble.ts";
import type { ClusterConfig, Config } from "../shared/host/config.ts";
import { formatRange, IpSet, parseRange } from "../shared/ip/index.ts";
import { commandWrite, FORMAT, LEDGER_ID } from "../shared/ledger/documents.ts";
import {
  type Draft,
  type Ledger,
  membershipsOf,
  type ObjectProblem,
  type OwnerKey,
  reservationKey,
  type Store,
  withRecord,
} from "../shared/ledger/index.ts";
import { configDigest, packed } from "../shared/worker/report.ts";

const [HOUR_MS, DAY_MS, DAYS] = [3_600_000, 86_400_000, 60];

/** For the config. Nothing ever connects to them. */
export const SAMPLE_CLUSTERS = Object.entries({
  "prod-a": "dc1",
  "prod-b": "dc1",
  staging: "dc1",
  "edge-1": "edge",
}).map(([name, space]) => ({ name, space, functions: { "claim-binding": {} } }));

interface Story {
  cluster: string;
  pool: string;
  addresses: string;
  subnetLength: number;
  /** The prefix length of what each owner gets, if that is not one address. */
  blockLength?: number;
  /** What its machines' names begin with. */
  name: string;
  /** How many machines it has at first, and how many are added and replaced each day. */
  machines: [number, number, number];
}

const STORIES: Story[] = [
  {
    cluster: "prod-a",
    pool: "InClusterIPPool/shop/nodes",
    addresses: "10.40.1.20-10.40.1.219",
    subnetLength: 24,
    name: "shop",
    machines: [30, 2.3, 0.8],
  },
  {
    cluster: "prod-b",
    pool: "InClusterIPPool/data/nodes",
    addresses: "10.40.4.10-10.40.7.250",
    subnetLength: 22,
    name: "kafka",
    machines: [210, 4, 0.5],
  },
  {
    cluster: "prod-b",
    pool: "InClusterIPPool/data/storage",
    addresses: "2001:db8:40:1::10-2001:db8:40:1::ffff",
    subnetLength: 64,
    name: "ceph",
    machines: [18, 0, 0.1],
  },
  {
    cluster: "prod-a",
    pool: "GlobalInClusterIPPool/pods",
    addresses: "10.128.0.0/10",
    subnetLength: 10,
    blockLength: 16,
    name: "team",
    machines: [12, 0.3, 0],
  },
  {
    cluster: "staging",
    pool: "InClusterIPPool/ci/runners",
    addresses: "10.40.9.10-10.40.9.29",
    subnetLength: 24,
    name: "runner",
    machines: [8, 0.2, 0.5],
  },
  {
    cluster: "edge-1",
    pool: "IPPool/edge/site",
    addresses: "192.168.7.2-192.168.7.62",
    subnetLength: 26,
    name: "site",
    machines: [14, 0, 0.1],
  },
];

const RESERVED = { "10.40.1.200-10.40.1.207": "the storage arrays", "10.40.1.219": "the printer on the second floor" };
const WITHHELD = [
  { range: "10.40.1.1", kind: "InClusterIPPool", name: "nodes", note: "its gateway" },
  { range: "10.40.1.10", kind: "Cluster", name: "shop", note: "its control plane endpoint" },
  { range: "10.40.1.224/28", kind: "IPAddressPool", name: "ingress", note: "MetalLB hands it out" },
];
const OPERATOR = "netops@bastion";

function offerOf({ addresses }: Story): IpSet {
  return IpSet.of([parseRange(addresses)]);
}

function keyOf({ cluster, pool, name, blockLength }: Story, nth: number): OwnerKey {
  const [group, kind] = blockLength ? ["ipledger.io", "NetworkClaim"] : ["ipam.cluster.x-k8s.io", "IPAddressClaim"];
  return {
    cluster,
    group,
    kind,
    namespace: blockLength ? "fleet" : (pool.split("/")[1] ?? ""),
    name: `${name}-${nth}`,
  };
}

export class SampleFleet {
  private time = Date.now() - DAYS * DAY_MS;
  private readonly ledger: Ledger;
  private readonly asOperator: Ledger;
  private readonly clusters: ClusterConfig[];
  private quarantined?: { key: OwnerKey; range: string };

  /** `config` must have SAMPLE_CLUSTERS. */
  constructor(store: Store, config: Config) {
    const clock = { ...systemClock, now: () => this.time };
    [this.ledger, this.asOperator] = [ledgerOver(store, config, clock), ledgerOver(store, config, clock, OPERATOR)];
    this.clusters = config.clusters.filter(({ name }) => SAMPLE_CLUSTERS.some((each) => each.name === name));
  }

  async play(): Promise<void> {
    const start = this.time;
    await this.register();
    for (const { range, kind, name, note } of WITHHELD) {
      const key = { cluster: "prod-a", group: "", kind, namespace: "shop", name };
      await this.change(key, "dc1", (draft) =>
        draft.adopt({ uid: name, pool: "", state: "withheld", nest: {}, note }, parseRange(range)),
      );
    }
    for (const [range, reason] of Object.entries(RESERVED)) await this.reserve(range, reason);
    for (const story of STORIES) await this.tell(story, start);
    this.time = Date.now() - 5 * HOUR_MS;
    await this.quarantine(keyOf(STORIES[0] as Story, 150));
    this.time = Date.now() - 2 * HOUR_MS;
    await this.reserve("10.40.1.216", "the new firewall");
    await this.report();
  }

  /** What the sweeps would say. It must be repeated every few minutes, or they count as overdue. */
  async report(): Promise<void> {
    for (const [i, cluster] of this.clusters.entries()) {
      for (const name of Object.keys(cluster.functions)) {
        const isClaims = name === "claim-binding";
        const pools = STORIES.filter((story) => isClaims && story.cluster === cluster.name).map((story) =>
          this.viewOf(story),
        );
        const [waiting, problems] = isClaims ? [this.waitersIn(cluster.name), this.problemsIn(cluster.name)] : [[], []];
        const findings = Object.fromEntries(problems.map(({ reason }) => [reason, 1]));
        const at = new Date(Date.now() - (i + 1) * 47_000).toISOString();
        await this.ledger.reports.sweep(cluster.name, name).edit(() => ({
          ...{
            cluster: cluster.name,
            function: name,
            version: VERSION,
            config: configDigest(cluster, cluster.functions[name]),
          },
          sweep: {
            at,
            waiters: waiting.length,
            waiting,
            findings,
            problems,
            pools: pools.map(packed),
            poolsLeftOut: 0,
          },
        }));
      }
    }
  }

  private async register(): Promise<void> {
    await this.ledger.editMeta(LEDGER_ID, (id) => id ?? "sample");
    for (const cluster of this.clusters) {
      const { name, space, allowedSpaces, scopes } = cluster;
      await this.ledger.editClusters((all) =>
        withRecord(all, { name, space, allowedSpaces, scopes, uid: name, epoch: 1, formerNames: [] }),
      );
      for (const { gate, member } of membershipsOf(cluster))
        await this.ledger.editSpace(gate, (each) =>
          each.withMember(member, { imported: true, completeSince: new Date(this.time).toISOString() }),
        );
    }
  }

  private async tell(story: Story, start: number): Promise<void> {
    const [[first, added, replaced], { space }, living] = [story.machines, this.viewOf(story), [] as OwnerKey[]];
    let made = 0;
    const add = async (): Promise<void> => {
      const key = keyOf(story, ++made);
      const usedBy = story.blockLength
        ? { cluster: key.name }
        : { cluster: story.name, machine: `${story.name}-md-${(made * 7919).toString(36)}` };
      const details = { uid: key.name, pool: story.pool, usedBy, request: story.blockLength ? "POD_CIDR" : undefined };
      const length = story.blockLength ?? (story.addresses.includes(":") ? 128 : 32);
      await this.change(key, space, (draft) =>
        draft.allocate(details, (taken) => offerOf(story).lowestBlock(length, taken)),
      );
      living.push(key);
    };
    for (let day = 0; day < DAYS; day++) {
      this.time = start + day * DAY_MS + (9 + ((day * 5 + story.name.length) % 14)) * HOUR_MS;
      const isReplacing = Math.floor((day + 1) * replaced) > Math.floor(day * replaced);
      // The oldest addresses change hands most often, so that some have had several owners.
      for (const key of isReplacing
        ? living.splice(day % 3 === 0 ? (day * 7) % living.length : -Math.ceil(added) - 1, 1)
        : [])
        await this.change(key, space, (draft) =>
          draft.allocations.map((each) => draft.release(each, "its claim was deleted")),
        );
      while (living.length < first + Math.floor((day + 1) * added)) {
        this.time += 61_000;
        await add();
      }
    }
  }

  private async change(
    key: OwnerKey,
    space: string,
    decide: (draft: Draft) => unknown,
    ledger = this.ledger,
  ): Promise<void> {
    await (await ledger.owner(key, key.cluster && "claim-binding")).change(space, decide);
  }

  private async reserve(text: string, note: string): Promise<void> {
    const range = parseRange(text);
    const reserve = (draft: Draft): unknown => draft.assign({ uid: "", pool: "", state: "reserved", note }, range);
    await this.change(reservationKey("dc1", formatRange(range)), "dc1", reserve, this.asOperator);
    const record = {
      id: text,
      at: new Date(this.time).toISOString(),
      by: OPERATOR,
      command: `reserve ${text} --reason '${note}'`,
    };
    await this.ledger.records.commit([commandWrite({ format: FORMAT, ...record }, 2 * DAYS)]);
  }

  private quarantine(key: OwnerKey): Promise<void> {
    return this.change(key, "dc1", (draft) => {
      for (const each of draft.allocations) {
        draft.amend(each, { state: "quarantined", note: "its owner vanished without releasing it" });
        this.quarantined = { key, range: each.range };
      }
    });
  }

  private viewOf(story: Story): PoolView {
    const space = this.clusters.find(({ name }) => name === story.cluster)?.space ?? "";
    return { name: story.pool, space, addresses: offerOf(story), subnetLength: story.subnetLength, waiting: 0 };
  }

  private waitersIn(cluster: string): ObjectProblem[] {
    return (cluster === "staging" ? [95, 40] : []).map((minutes, i) => ({
      ...{ reason: "PoolExhausted", message: "InClusterIPPool/ci/runners has no free address" },
      ...{ object: `IPAddressClaim/ci/runner-${51 + i}`, since: new Date(this.time - minutes * 60_000).toISOString() },
    }));
  }

  private problemsIn(cluster: string): ObjectProblem[] {
    const { key, range } = this.quarantined ?? {};
    const message = `${range} is quarantined: its owner vanished without releasing it`;
    return key?.cluster === cluster
      ? [{ reason: "Quarantined", message, object: `${key.kind}/${key.namespace}/${key.name}` }]
      : [];
  }
}
