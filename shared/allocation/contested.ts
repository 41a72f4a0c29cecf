/** Names the owners of an address, for an object that cannot have it or that shares it. */
import { listSome } from "../base/text.ts";
import type { Context } from "../controller/index.ts";
import { parseRange, type Range } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import { type Allocation, describeOwner, type Refusal } from "../ledger/index.ts";

async function describeOwners(context: Context, space: string, range: Range): Promise<string> {
  const owners = await context.ledger.allocationsAt(range, space);
  return listSome(
    owners.map(
      ({ owner, allocation }) => describeOwner(owner) + (allocation.state === "held" ? "" : ` (${allocation.state})`),
    ),
  );
}

export async function describeContest(context: Context, space: string, range: string): Promise<string> {
  return `${range} has more than one holder: ${await describeOwners(context, space, parseRange(range))}`;
}

/** Writes an Event on the object if its address has another owner too. */
export async function reportContest(
  context: Context,
  object: KubeObject,
  { space, range, nests }: Allocation,
): Promise<void> {
  if (nests || !(await context.ledger.space(space)).isContested(parseRange(range))) return;
  const message = await describeContest(context, space, range);
  await context.event(object, { type: "Warning", reason: "Contested", message });
}

export async function namingOwners(
  context: Context,
  { reason, message }: Refusal,
  space: string,
  range: Range,
): Promise<string> {
  const owners = reason === "AddressHeld" ? await describeOwners(context, space, range) : "";
  return owners ? `${message}, by ${owners}` : message;
}
