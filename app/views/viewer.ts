/** The reads behind the web page. They ask only the ledger, and any number of viewers share each for a few seconds. */

import { subnetOf, type Usage, withUsage } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { compare, quote } from "../../shared/base/text.ts";
import { ledgerOver } from "../../shared/host/assemble.ts";
import { bitsOf, blockCovering, formatCidr, type Range, sizeOf } from "../../shared/ip/index.ts";
import { MOST_ADDRESSES_BY_TAG, type Store } from "../../shared/ledger/index.ts";
import { readOnly } from "../../shared/ledger/store.ts";
import { type Change, readChanges, recentStart } from "../addresses/changes.ts";
import { type Forecast, forecaster } from "../addresses/forecast.ts";
import type { Pool } from "../addresses/pool-listing.ts";
import type { Question } from "../addresses/question.ts";
import { subnetsOf } from "../addresses/subnets.ts";
import { type Whois, whois } from "../addresses/whois.ts";
import { type Fleet, fleetOver } from "../context.ts";
import { commandHistory } from "../fleet/list.ts";
import type { Period } from "../input.ts";
import type { Selection } from "../selection.ts";
import type { Command } from "./activity.ts";
import { type SubnetMap, subnetMap } from "./map.ts";
import { type Survey, survey } from "./survey.ts";

/** The page asks this often. */
const SHARED_FOR_MS = 5000;
/** The changes of past hours stay as they are, unless a cluster is renamed or moved. */
const PAST_SHARED_FOR_MS = 3_600_000;
/** A commit lands well within this time of the moment that it records. */
const LATE_COMMITS_MS = 600_000;

/** `readAt` is when the ledger was asked, by this machine's clock. */
export type Dated<T> = T & { readAt: number };

export interface Fullness extends Pick<Usage, "size" | "free" | "usedPercent"> {
  space: string;
  subnet: string;
  /** Set if it counts blocks of this prefix length, and not addresses. */
  blockLength?: number;
  forecast: Forecast;
}
export type PoolFullness = Fullness & Pick<Pool, "cluster" | "namespaceQuota"> & { pool: string };

export interface Lookup extends Omit<Whois, "hidden"> {
  warnings: string[];
  /** Where what was asked about can be seen on a map. */
  maps: { space: string; range: string }[];
}

/** The changes that had happened by some moment. It is complete up to `end`. */
interface Past {
  end: number;
  changes: Change[];
}

/** Full ones first, then those that will be full soonest, then the fullest. */
function byUrgency(a: Fullness, b: Fullness): number {
  const daysOf = ({ forecast }: Fullness): number =>
    forecast.state === "full" ? 0 : (forecast.days ?? Number.MAX_VALUE);
  return daysOf(a) - daysOf(b) || b.usedPercent - a.usedPercent;
}

export class Viewer {
  private readonly fleet: Fleet;
  private readonly reads = new Map<string, { until: number; result: Promise<unknown> }>();

  private past?: Past;

  constructor(selection: Selection, store: Store) {
    this.fleet = fleetOver(selection, ledgerOver(readOnly(store), selection.config));
  }

  survey(): Promise<Dated<Survey>> {
    return this.shared("survey", () => survey(this.fleet));
  }

  pools(): Promise<Dated<{ pools: PoolFullness[]; subnets: (Fullness & { pools: number })[] }>> {
    return this.shared("pools", async () => {
      const [{ pools, spaces, readAt }, { changes }, { ledger }] = [
        ...(await Promise.all([this.survey(), this.changes()])),
        this.fleet,
      ];
      const forecast = forecaster(changes, ledger.now(), [...spaces.values()]);
      const fullnessOf = (pool: Omit<Pool, "cluster"> & { usage: Usage }): Fullness => {
        const [{ space, blockLength }, { size, free, usedPercent }] = [pool, pool.usage];
        return {
          space,
          subnet: formatCidr(subnetOf(pool)),
          blockLength,
          size,
          free,
          usedPercent,
          forecast: forecast(pool, free),
        };
      };
      const offering = pools.filter(({ addresses }) => !addresses.isEmpty);
      const subnets = await withUsage(subnetsOf(offering), ledger, spaces);
      return {
        readAt,
        pools: offering
          .map((each) => ({
            ...fullnessOf(each),
            cluster: each.cluster,
            pool: each.name,
            namespaceQuota: each.namespaceQuota,
          }))
          .sort(byUrgency),
        subnets: subnets.map((each) => ({ ...fullnessOf(each), subnet: each.name, pools: each.pools.length })),
      };
    });
  }

  map(name: string, asked: Range, at?: number): Promise<Dated<SubnetMap>> {
    const range = blockCovering(asked);
    return this.shared(`map ${name} ${formatCidr(range)} ${at}`, async () => {
      const [{ pools }, space] = await Promise.all([this.survey(), this.fleet.ledger.space(name)]);
      await this.requireSpace(name);
      const changes = async (): Promise<Change[]> => (await this.changes()).changes;
      return subnetMap(this.fleet.ledger, {
        space,
        range,
        at,
        changes,
        pools: pools.filter((each) => each.space === name),
      });
    });
  }

  /** A range that is too large to be looked up without reading the whole ledger gets only its maps. */
  whois(question: Question, period?: Period, space?: string): Promise<Dated<Lookup>> {
    return this.shared(`whois ${JSON.stringify([question.kind, question.text, period, space])}`, async () => {
      const { range } = question;
      const isTooLarge = range !== undefined && sizeOf(range) > MOST_ADDRESSES_BY_TAG;
      const asked = isTooLarge ? { ...question, find: async () => ({ current: [], history: [] }) } : question;
      const [{ result, warnings = [] }, { spaces, pools }] = await Promise.all([
        whois(this.fleet, { question: asked, period, space }),
        this.survey(),
      ]);
      if (isTooLarge)
        warnings.push(
          `a range of over ${MOST_ADDRESSES_BY_TAG} addresses is not listed: open its map, or run "ipledger whois --range"`,
        );
      if (!range) return { ...result, warnings, maps: [] };
      const shown = range.first === range.last ? blockCovering(range, bitsOf(range.first) - 8) : blockCovering(range);
      const names = [
        ...result.tenures.map((each) => each.space),
        ...pools.flatMap((pool) => (pool.addresses.overlaps(range) ? [pool.space] : [])),
        ...[...spaces.values()].flatMap(({ name, taken }) => (taken.overlaps(range) ? [name] : [])),
      ];
      const maps = [...new Set(names)].filter((each) => each === (space ?? each)).sort(compare);
      return { ...result, warnings, maps: maps.map((each) => ({ space: each, range: formatCidr(shown) })) };
    });
  }

  /** Newest first. */
  activity(): Promise<Dated<{ entries: (Change | Command)[] }>> {
    return this.shared("activity", async () => {
      const [{ changes, readAt }, history] = await Promise.all([this.changes(), commandHistory(this.fleet)]);
      const commands = history.map((each): Command => ({ ...each, kind: "command", at: Date.parse(each.at) }));
      return { readAt, entries: [...commands, ...changes].sort((a, b) => b.at - a.at) };
    });
  }

  async requireSpace(name: string): Promise<void> {
    const { spaces, pools } = await this.survey();
    const known = [...new Set([...spaces.keys(), ...pools.map(({ space }) => space)])];
    if (!known.includes(name))
      throw new InputError(`space: there is no space ${quote(name)}${suggestion(name, known.slice(0, 20))}`);
  }

  /** A visitor waits only for the latest changes. The earlier ones are read again each hour, while the old reading serves. */
  private changes(): Promise<Dated<{ changes: Change[] }>> {
    const { ledger } = this.fleet;
    const readPast = async (): Promise<Past> => {
      const end = Math.min(ledger.now(), ledger.clock.now()) - LATE_COMMITS_MS;
      this.past = { end, changes: await readChanges(ledger) };
      return this.past;
    };
    return this.shared("changes", async () => {
      const [past, reading] = [this.past, this.shared("past changes", readPast, PAST_SHARED_FOR_MS)];
      if (!past) return { changes: (await reading).changes };
      const [start, latest] = [recentStart(ledger), await readChanges(ledger, Math.max(past.end, recentStart(ledger)))];
      return { changes: [...latest, ...past.changes.filter(({ at }) => at >= start && at < past.end)] };
    });
  }

  /** A failure is shared too, so that open pages do not pile requests on a ledger that is down. */
  private shared<T extends object>(key: string, read: () => Promise<T>, forMs = SHARED_FOR_MS): Promise<Dated<T>> {
    const { clock } = this.fleet.ledger;
    for (const [each, { until }] of this.reads) if (until <= clock.monotonic()) this.reads.delete(each);
    const known = this.reads.get(key);
    if (known) return known.result as Promise<Dated<T>>;
    const readAt = clock.now();
    const result = read().then((value) => ({ readAt, ...value }));
    const entry = { until: Number.POSITIVE_INFINITY, result };
    const keepFor = (ms: number) => (): unknown => Object.assign(entry, { until: clock.monotonic() + ms });
    result.then(keepFor(forMs), keepFor(SHARED_FOR_MS));
    this.reads.set(key, entry);
    return result;
  }
}
