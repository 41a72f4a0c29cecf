/** The cool-downs that are running, which `whois` shows and `release` ends. */

import { inChunks } from "../../shared/base/lists.ts";
import type { Range } from "../../shared/ip/index.ts";
import { formatRange, IpSet, overlaps, parseRange } from "../../shared/ip/index.ts";
import {
  clusterOf,
  gateOf,
  type Ledger,
  OWNERS_AT_ONCE,
  presentMembers,
  reservationKey,
} from "../../shared/ledger/index.ts";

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
      .runningAt(ledger.clock.now())
      .flatMap(({ addresses, until }) =>
        addresses
          .intersect(wanted)
          .ranges.map((range) => ({ space, range: formatRange(range), until: new Date(until).toISOString() })),
      ),
  );
}

/** The former holders lose their right to return, or they could take the address in a later holder's cool-down. */
export async function endCoolDown(ledger: Ledger, space: string, range: Range, epoch: number): Promise<void> {
  const clusters = new Set(presentMembers(await ledger.space(gateOf(space))).map(clusterOf));
  const cooling = (await Promise.all([...clusters].map((cluster) => ledger.coolingOwnersOf(cluster)))).flat();
  const former = cooling.filter(({ coolDown }) => coolDown && overlaps(parseRange(coolDown.range), range));
  // An egress address has no former holder who could return, and a commit needs an owner.
  const documents = [...former, { key: reservationKey(space, ""), function: "" }];
  for (const some of inChunks(documents, OWNERS_AT_ONCE)) {
    const owners = await Promise.all(some.map((each) => ledger.owner(each.key, each.function, { epoch })));
    await ledger.changeAll(owners, space, (drafts) => {
      for (const draft of drafts) draft.endCoolDown(range);
    });
  }
}
