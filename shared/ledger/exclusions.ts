/** Pure: every way in which an address can be unavailable, and which of them stand in the way of which request. */
import { IpSet, parseRange, type Range } from "../ip/index.ts";
import { isSameOwner, type OwnerDocument, type OwnerKey } from "./documents.ts";

/** `held` is any allocation that takes its address, so also a quarantine or a plain reservation. */
const REASONS = ["held", "cooling", "withheld", "kept", "source", "asked-for"] as const;
export type ExclusionReason = (typeof REASONS)[number];

export interface Exclusion {
  addresses: IpSet;
  reason: ExclusionReason;
  space: string;
  exceptFor?: OwnerKey;
  /** When it ends by itself. A cool-down may stand for several, whose own ends lie from `earliest` up to this. */
  until?: number;
  earliest?: number;
}

const BUT_ASKED_FOR = REASONS.filter((reason) => reason !== "asked-for");

/** By the kind of request: the reasons that count in its own space, and those that count in the spaces that it heeds. */
const OBSTACLES = {
  any: [REASONS, REASONS],
  exact: [BUT_ASKED_FOR, BUT_ASKED_FOR],
  // The namesake's own machine is most likely what shows the address, and its Node would block it for ever.
  "handed-over": [["held", "cooling"], []],
  // A reservation only agrees that somebody else uses the address. But an object would wait for ever for a kept one.
  reservation: [["held", "cooling", "kept"], ["held"]],
} satisfies Record<string, [readonly ExclusionReason[], readonly ExclusionReason[]]>;

export interface Request extends Pick<OwnerDocument, "coolDown"> {
  kind: keyof typeof OBSTACLES;
  space: string;
  now: number;
  /** Whose exceptions it enjoys. */
  owners?: readonly OwnerKey[];
}

/** The requester's former address, while the very cool-down that its release began is running. */
export function formerAddress({ coolDown, now }: Request, exclusions: readonly Exclusion[]): Range | undefined {
  if (!coolDown) return undefined;
  const [range, end] = [parseRange(coolDown.range), Date.parse(coolDown.until)];
  // Format 2 stored no `earliest`, and may have dated the owner's end a moment after the space's.
  const isIts = ({ reason, addresses, earliest = 0, until = 0 }: Exclusion): boolean =>
    reason === "cooling" && earliest <= end && (end <= until || earliest === 0) && addresses.covers(range);
  return end > now && exclusions.some(isIts) ? range : undefined;
}

/** An address is free for this requester now exactly if none of the returned exclusions has it. */
export function obstaclesTo(request: Request, exclusions: readonly Exclusion[]): Exclusion[] {
  const [former, [own, heeded]] = [formerAddress(request, exclusions), OBSTACLES[request.kind]];
  return exclusions.flatMap((each) => {
    const { reason, space, exceptFor, until = Number.POSITIVE_INFINITY, addresses } = each;
    const counts = (space === request.space ? own : heeded).some((counted) => counted === reason);
    const isExcepted = exceptFor && request.owners?.some((owner) => isSameOwner(owner, exceptFor));
    if (!counts || isExcepted || until <= request.now) return [];
    const isWaived = former && reason === "cooling" && addresses.overlaps(former);
    return isWaived ? [{ ...each, addresses: addresses.remove(former) }] : [each];
  });
}

/** The changes of one batch differ only in what is held, and the rest may be 100,000 ranges to sort. */
let latest = { parts: [] as IpSet[], union: IpSet.empty };

/** The addresses of all the exclusions, or of those that have one of `reasons`. */
export function addressesOf(exclusions: readonly Exclusion[], ...reasons: ExclusionReason[]): IpSet {
  const meant = exclusions.filter(({ reason }) => reasons.length === 0 || reasons.includes(reason));
  const parts = meant.flatMap(({ reason, addresses }) => (reason === "held" || addresses.isEmpty ? [] : [addresses]));
  if (parts.length !== latest.parts.length || parts.some((part, i) => part !== latest.parts[i]))
    latest = { parts, union: IpSet.of(parts.flatMap(({ ranges }) => ranges)) };
  return meant.reduce((all, { reason, addresses }) => (reason === "held" ? addresses.union(all) : all), latest.union);
}
