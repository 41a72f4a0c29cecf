import { InputError, within } from "../../shared/base/errors.ts";
import { type Cidr, familyOf, parseCidr } from "../../shared/ip/index.ts";

/** An IPv6 range on one of a VM's interfaces, as the cloud spelt it. */
export interface Candidate {
  interface: string;
  cidr: string;
}

/** `podCIDRs` can be written once, and the API server takes even `/0`. So anything doubtful is an error. */
export function chooseRange(candidates: readonly Candidate[], preferredInterface: string): Cidr | undefined {
  const [chosen, ...rivals] =
    candidates.length > 1 ? candidates.filter((each) => each.interface === preferredInterface) : candidates;
  if (candidates.length === 0) return undefined;
  if (!chosen || rivals.length > 0) {
    throw new InputError(
      `its VM has several IPv6 ranges: ${candidates.map((each) => `${each.cidr} on ${each.interface}`).join(", ")}`,
    );
  }
  return within(`the range on ${chosen.interface}`, () => {
    const range = parseCidr(chosen.cidr);
    if (familyOf(range.first) !== 6 || range.length === 0)
      throw new InputError(`${chosen.cidr} is not an IPv6 range of length 1 to 128`);
    return range;
  });
}
