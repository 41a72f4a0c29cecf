/** The cool-downs that are running, which `whois` shows and `release` ends. */

import { formatRange, IpSet, type Range } from "../../shared/ip/index.ts";
import type { Ledger } from "../../shared/ledger/index.ts";

export interface RunningCoolDown {
  space: string;
  range: string;
  until: string;
}

export async function coolDownsIn(ledger: Ledger, ranges: readonly Range[], only?: string): Promise<RunningCoolDown[]> {
  const spaces = only ? [await ledger.space(only)] : await ledger.spaces();
  const wanted = IpSet.of(ranges);
  return spaces.flatMap(({ name: space, coolDowns }) =>
    coolDowns
      .filter(({ until }) => until > ledger.now())
      .flatMap(({ addresses, until }) =>
        addresses
          .intersect(wanted)
          .ranges.map((range) => ({ space, range: formatRange(range), until: new Date(until).toISOString() })),
      ),
  );
}

export function endCoolDowns(ledger: Ledger, name: string, ranges: readonly Range[]): Promise<void> {
  return ledger.editSpace(name, (before, { time }) =>
    ranges.reduce((space, range) => space.withoutCoolDown(range).withHeadStart(range, time.now), before),
  );
}
