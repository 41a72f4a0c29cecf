/** Pure: the one address that a claim asks for, if any. It gets that one or none. */

import { InputError, within } from "../../shared/base/errors.ts";
import { blockAround, formatRange, parseRange, type Range, sameRange } from "../../shared/ip/index.ts";
import { isOfMetal3, REQUEST_ANNOTATION } from "./metal3/objects.ts";
import { ADDRESS_ANNOTATION, type Claim } from "./objects.ts";
import { blockLengthAt, preAllocatedIn } from "./offer.ts";
import type { Pool } from "./pools.ts";
import { checkAnnotations } from "./typos.ts";

/** The annotations that name an address, each with its value. */
export function askedOn(claim: Claim): [string, string][] {
  return Object.entries(claim.metadata.annotations).filter(
    ([key, text]) => key === ADDRESS_ANNOTATION || (key === REQUEST_ANNOTATION && text !== "" && isOfMetal3(claim)),
  );
}

/** Throws an InputError if the pool cannot ever grant it. */
export function requestedRange(claim: Claim, pool: Pool): Range | undefined {
  checkAnnotations(claim, [ADDRESS_ANNOTATION]);
  const booked = pool.preAllocations?.get(claim.metadata.name);
  const texts = booked ? [["its pre-allocation", formatRange(booked)] as const, ...askedOn(claim)] : askedOn(claim);
  const [first, ...more] = texts.map(([source, text]) => ({
    source,
    range: within(source, () => offered(text, pool)),
  }));
  if (!first) return undefined;
  const other = more.find(({ range }) => !sameRange(range, first.range));
  if (other)
    throw new InputError(
      `${other.source} names ${formatRange(other.range)}, but ${first.source} names ${formatRange(first.range)}`,
    );
  if (!booked && preAllocatedIn(pool).overlaps(first.range))
    throw new InputError(`${first.source}: ${formatRange(first.range)} is pre-allocated for another claim`);
  return first.range;
}

function offered(text: string, pool: Pool): Range {
  const asked = parseRange(text);
  const [isOffered, length] = [pool.addresses.covers(asked), blockLengthAt(pool, asked)];
  const block = isOffered ? blockAround(asked.first, length) : asked;
  if (!isOffered || !pool.addresses.covers(block))
    throw new InputError(`${pool.name} does not offer ${formatRange(asked)}`);
  if (block.first === asked.first && (asked.first === asked.last || sameRange(asked, block))) return block;
  throw new InputError(`${formatRange(asked)} is not one /${length}, which is what ${pool.name} hands out`);
}
