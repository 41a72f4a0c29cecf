/** How a kind says which addresses its objects show. The kinds themselves are in kinds.ts. */

import type * as z from "zod";
import { attempt, InputError, within } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse } from "../../shared/base/schema.ts";
import type { InUse } from "../../shared/controller/index.ts";
import { formatRange, type Range } from "../../shared/ip/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";

export type Shown = Omit<InUse, "space">;

/** One value of an object. */
export interface Value extends Omit<Shown, "range"> {
  /** Where it stands, for the finding if it cannot be read. */
  field: string;
  /** Throws an InputError. Returns undefined for a value that is rightly no address, such as a DNS name. */
  read(): Range | undefined;
}

export interface Source {
  resource: Resource;
  /** A value that cannot be read is one of the problems, and does not hide the others. */
  read(object: KubeObject): { shown: Shown[]; problems: string[] };
}

export function source<Fields>(
  resource: Resource,
  schema: z.ZodType<Fields>,
  valuesOf: (fields: Fields) => Value[],
): Source {
  const read: Source["read"] = (object) => {
    const fields = attempt(() => parse(schema, object));
    if (fields instanceof InputError) return { shown: [], problems: [fields.message] };
    const [byRange, problems] = [new Map<string, Shown>(), [] as string[]];
    for (const { field, read: readRange, ...facts } of valuesOf(fields)) {
      const range = attempt(() => within(field, readRange));
      if (range instanceof InputError) problems.push(range.message);
      // An owner has a range once at most, so the first value that names it counts.
      else if (range && !byRange.has(formatRange(range))) byRange.set(formatRange(range), { ...facts, range });
    }
    return { shown: [...byRange.values()], problems };
  };
  return { resource, read: memoized(read) };
}
