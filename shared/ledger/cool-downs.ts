/** The addresses of a space that rest before they may be issued again, grouped by the time at which their rest ends. */
import type { Range } from "../ip/index.ts";
import { IpSet } from "../ip/index.ts";
import { compress, decompress } from "./compression.ts";
import type { PackedCoolDown } from "./documents.ts";

/** Up to here every end time is exact. A group costs about 70 bytes, so far more would crowd out the addresses. */
const MOST_EXACT_GROUPS = 200;
/** Beyond that, an end is put off by at most this share of the time that is left, so that near ones fall together. */
const MOST_DELAY = 1 / 32;

export interface CoolDown {
  /** In milliseconds since 1970. */
  until: number;
  addresses: IpSet;
}

/** Most commits change one group or none, and the others need not be compressed again. */
const packedForms = new WeakMap<IpSet, string>();

export class CoolDowns {
  private union?: { groups: number; addresses: IpSet };

  private constructor(readonly groups: readonly CoolDown[]) {}

  /** Merges the cool-downs that end at the same time. */
  static of(coolDowns: readonly CoolDown[]): CoolDowns {
    const byEnd = new Map<number, CoolDown[]>();
    for (const each of coolDowns) byEnd.set(each.until, [...(byEnd.get(each.until) ?? []), each]);
    const merged = ([until, same]: [number, CoolDown[]]): CoolDown =>
      (same.length === 1 && same[0]) || { until, addresses: IpSet.of(same.flatMap((each) => each.addresses.ranges)) };
    return new CoolDowns([...byEnd].map(merged));
  }

  static unpack(groups: readonly PackedCoolDown[]): CoolDowns {
    return CoolDowns.of(
      groups.map(({ until, packed }) => {
        const addresses = IpSet.unpack(decompress(packed).toString("base64"));
        packedForms.set(addresses, packed);
        return { until: Date.parse(until), addresses };
      }),
    );
  }

  with(more: readonly CoolDown[]): CoolDowns {
    return CoolDowns.of([...this.groups, ...more]);
  }

  without(range: Range): CoolDowns {
    const groups = this.groups.map(({ until, addresses }) => ({
      until,
      addresses: addresses.overlaps(range) ? addresses.remove(range) : addresses,
    }));
    return new CoolDowns(groups.filter(({ addresses }) => !addresses.isEmpty));
  }

  /** When the last cool-down that touches a range ends, if any is running. */
  endOf(range: Range, now: number): number | undefined {
    const ends = this.runningAt(now).flatMap(({ until, addresses }) => (addresses.overlaps(range) ? [until] : []));
    return ends.length > 0 ? Math.max(...ends) : undefined;
  }

  /** The addresses that are still resting at `now`. */
  at(now: number): IpSet {
    const running = this.runningAt(now);
    if (this.union?.groups !== running.length) {
      this.union = {
        groups: running.length,
        addresses: IpSet.of(running.flatMap(({ addresses }) => addresses.ranges)),
      };
    }
    return this.union.addresses;
  }

  runningAt(now: number): CoolDown[] {
    return this.groups.filter(({ until }) => until > now);
  }

  /** Leaves out the cool-downs that have ended. It never shortens one. */
  pack(now: number): PackedCoolDown[] {
    const running = this.runningAt(now);
    const groups =
      running.length <= MOST_EXACT_GROUPS ? running : CoolDowns.of(running.map((each) => roundedUp(each, now))).groups;
    return groups.map(({ until, addresses }) => ({
      until: new Date(until).toISOString(),
      packed: packedForms.get(addresses) ?? compress(Buffer.from(addresses.pack(), "base64")),
    }));
  }
}

/** The step is a power of two, so a time that has been rounded once is a multiple of every later, smaller step. */
function roundedUp({ until, addresses }: CoolDown, now: number): CoolDown {
  const step = 2 ** Math.max(0, Math.floor(Math.log2((until - now) * MOST_DELAY)));
  return { until: Math.ceil(until / step) * step, addresses };
}
