/** Who holds an address or held it, or which addresses an object has had. */

import { compare } from "../../shared/base/text.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { type Allocation, type ClusterNames, gatesOf, type OwnerKey, wasNamed } from "../../shared/ledger/index.ts";
import { type Fleet, importWarnings } from "../context.ts";
import { knownSpace, type Period } from "../input.ts";
import type { Outcome } from "../operation.ts";
import { counted } from "../text.ts";
import { coolDownsIn, type RunningCoolDown } from "./cool-downs.ts";
import type { Question } from "./question.ts";

export interface WhoisInput {
  question: Question;
  period?: Period;
  space?: string;
  only?: ClusterNames;
}

export interface Tenure
  extends OwnerKey,
    Pick<Allocation, "space" | "range" | "pool" | "since" | "origin" | "source" | "request" | "usedBy" | "by"> {
  state: string;
  reservedFor?: string;
  until?: string;
  reason?: string;
  endedBy?: string;
}

export interface Whois {
  tenures: Tenure[];
  coolDowns: RunningCoolDown[];
  /** Set if the ledger cannot answer for all of the period. */
  unknownBefore?: Horizon;
  imported: boolean;
  /** How many records `only` has left out. */
  hidden: number;
}

export async function whois(fleet: Fleet, { question, period, only, ...input }: WhoisInput): Promise<Outcome<Whois>> {
  const space = input.space && (await knownSpace(fleet, input.space));
  const { current, history } = await question.find(fleet.ledger, space);
  const placeOf = ({ range }: Tenure): bigint => (question.kind === "range" ? parseRange(range).first : 0n);
  const all = [
    ...current.map(({ owner, allocation }) =>
      rowOf(owner, allocation, { state: allocation.state, reason: allocation.note }),
    ),
    ...history.map(({ owner, holding, until, reason, by }) =>
      rowOf(owner, holding, { state: "ended", until, reason, endedBy: by }),
    ),
  ].sort((a, b) => compare(placeOf(a), placeOf(b)) || compare(b.since, a.since));
  const everywhere = all.filter(
    ({ since, until }) => !period || (Date.parse(since) <= period.to && (!until || Date.parse(until) >= period.from)),
  );
  const tenures = everywhere.filter(({ cluster, until }) => !only || wasNamed(only, cluster, until));
  const [hidden, warnings] = [everywhere.length - tenures.length, await importWarnings(fleet)];
  const imported = warnings.length === 0;
  if (hidden > 0) warnings.unshift(`--cluster leaves out ${counted(hidden, "record")} of this ${question.kind}`);
  const unknownBefore = period && (await knownSince(fleet, space, question.kind === "address" ? all : [], period));
  const ranges = question.range ? [question.range] : tenures.map(({ range }) => parseRange(range));
  const coolDowns = period ? [] : await coolDownsIn(fleet.ledger, ranges, space);
  return { result: { tenures, coolDowns, unknownBefore, imported, hidden }, warnings };
}

function rowOf(
  owner: OwnerKey,
  { space, range, pool, since, origin, state, note, source, request, usedBy, by }: Allocation,
  rest: Pick<Tenure, "state" | "until" | "reason" | "endedBy">,
): Tenure {
  const reservedFor = state === "reserved" ? note : undefined;
  return { space, range, ...owner, pool, since, origin, reservedFor, source, request, usedBy, by, ...rest };
}

interface Horizon {
  time: string;
  cause: "import" | "the oldest history that is kept";
}

/** Undefined when the ledger can answer for the whole period. */
async function knownSince(
  { clusters, ledger }: Fleet,
  space: string | undefined,
  rows: Tenure[],
  { from }: Period,
): Promise<Horizon | undefined> {
  const covers = ({ since, until }: Tenure): boolean =>
    Date.parse(since) <= from && (!until || Date.parse(until) >= from);
  if (rows.some(covers)) return undefined;
  const gates = new Set(clusters.flatMap((cluster) => gatesOf(cluster)));
  const spaces = await Promise.all(
    [...gates]
      .filter((gate) => !space || space === gate || space.startsWith(`${gate}/`))
      .map((gate) => ledger.space(gate)),
  );
  const now = ledger.clock.now();
  const imports = spaces.flatMap(({ name, members }) =>
    ledger.expectedMembers(name).map(({ member }) => members[member]?.completeSince ?? new Date(now).toISOString()),
  );
  // An imported owner had the address before the import, and the ledger cannot know since when.
  const next = rows.findLast(({ since }) => Date.parse(since) > from);
  const time = [...imports, ...(next?.origin === "adopted" ? [next.since] : [])].sort().at(-1);
  const oldestKept = new Date(now - ledger.options.historyDays * 86_400_000).toISOString();
  const horizon: Horizon =
    time && time > oldestKept
      ? { time, cause: "import" }
      : { time: oldestKept, cause: "the oldest history that is kept" };
  return from < Date.parse(horizon.time) ? horizon : undefined;
}
