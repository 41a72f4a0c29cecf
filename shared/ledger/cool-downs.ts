/** How a space's cool-downs are stored: in groups that end at the same time. */
import { groupBy } from "../base/lists.ts";
import { IpSet, parseRange } from "../ip/index.ts";
import type { PackedCoolDown, SpaceDocument } from "./documents.ts";
import type { Exclusion } from "./exclusions.ts";
import { packedSets } from "./packing.ts";
import type { Time } from "./store.ts";

/** Up to here every end time is exact. A group costs about 100 bytes, so far more would crowd out the addresses. */
const MOST_EXACT_GROUPS = 200;
/** Beyond that, an end is put off by at most this share of the time that is left, so that near ones fall together. */
const MOST_DELAY = 1 / 32;

export type CoolDown = Required<Pick<Exclusion, "addresses" | "earliest" | "until">>;

function merged(coolDowns: readonly CoolDown[]): CoolDown[] {
  return [...groupBy(coolDowns, ({ until }) => until)].map(([until, same]) => ({
    until,
    earliest: same.reduce((least, { earliest }) => Math.min(least, earliest), until),
    addresses: same.length === 1 ? same[0].addresses : IpSet.of(same.flatMap(({ addresses }) => addresses.ranges)),
  }));
}

export function unpackCoolDowns({ packedCooling = [], cooling = [] }: SpaceDocument): CoolDown[] {
  return merged(
    [...packedCooling, ...cooling].map(({ until, earliest, ...rest }) => {
      const addresses = "range" in rest ? IpSet.of([parseRange(rest.range)]) : packedSets.unpack(rest.packed);
      return { until: Date.parse(until), earliest: earliest ? Date.parse(earliest) : 0, addresses };
    }),
  );
}

export function endsOf({ until, earliest }: CoolDown): Omit<PackedCoolDown, "packed"> {
  return { until: new Date(until).toISOString(), earliest: new Date(earliest).toISOString() };
}

/** Leaves out only the cool-downs that have surely ended. It never shortens one. */
export function packCoolDowns(coolDowns: readonly CoolDown[], { now, reached }: Time): PackedCoolDown[] {
  const exact = merged(coolDowns.filter(({ until }) => until > reached));
  const lastEnded = exact.reduce((last, { until }) => (until <= now ? Math.max(last, until) : last), 0);
  const putOff = ({ until, ...rest }: CoolDown): CoolDown => {
    // The step is a power of two, so a time that has been rounded once is a multiple of every later, smaller step.
    const step = 2 ** Math.max(0, Math.floor(Math.log2((until - now) * MOST_DELAY)));
    return { ...rest, until: until <= now ? lastEnded : Math.ceil(until / step) * step };
  };
  return (exact.length <= MOST_EXACT_GROUPS ? exact : merged(exact.map(putOff))).map((group) => ({
    ...endsOf(group),
    packed: packedSets.pack(group.addresses),
  }));
}
