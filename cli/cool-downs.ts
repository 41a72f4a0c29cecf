import { InputError } from "../shared/base/errors.ts";
import { inChunks } from "../shared/base/lists.ts";
import { listSome } from "../shared/base/text.ts";
import { withRestarts } from "../shared/controller/restart.ts";
import type { Range } from "../shared/ip/index.ts";
import { formatRange, IpSet, overlaps, parseRange } from "../shared/ip/index.ts";
import {
  clusterOf,
  gateOf,
  type Ledger,
  OWNERS_AT_ONCE,
  presentMembers,
  reservationKey,
} from "../shared/ledger/index.ts";
import type { Consent } from "./consent.ts";
import { confirm } from "./consent.ts";
import type { Fleet } from "./fleet.ts";
import type { OutputOptions } from "./output.ts";
import { print } from "./output.ts";
import { requireOwnLedger } from "./own-ledger.ts";

/** The cool-downs that are running, which `whois` shows and `release` ends. */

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

export async function endCoolDowns(
  coolDowns: RunningCoolDown[],
  fleet: Fleet,
  options: OutputOptions & Consent,
): Promise<void> {
  const { ledger } = fleet;
  const [space = "", ...more] = new Set(coolDowns.map((each) => each.space));
  if (more.length > 0) throw new InputError(`say which space with --space: ${[space, ...more].join(", ")}`);
  const epoch = await requireOwnLedger(fleet, [space]);
  const what = `the cool-down of ${listSome(coolDowns.map(({ range }) => range))} in space ${space}`;
  await confirm(`End ${what}? Any object may then get it.`, options);
  for (const { range } of options.dryRun ? [] : coolDowns)
    await withRestarts(ledger.clock, () => endCoolDown(ledger, space, parseRange(range), epoch));
  print(options, coolDowns, () => `${options.dryRun ? "Would end" : "Ended"} ${what}.`);
}

/** The former holders lose their right to return, or they could take the address in a later holder's cool-down. */
async function endCoolDown(ledger: Ledger, space: string, range: Range, epoch: number): Promise<void> {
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
