import * as z from "zod";
import { compare } from "../base/text.ts";

export type Labels = Record<string, string>;

const term = z
  .object({
    key: z.string(),
    operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
    values: z.array(z.string()).default([]),
  })
  .refine(({ operator, values }) => operator.endsWith("In") === values.length > 0, {
    path: ["values"],
    message: "must be given for In and NotIn, and only for those",
  });
type Term = z.infer<typeof term>;

export const selectorSchema = z.object({
  matchLabels: z.record(z.string(), z.string()).default({}),
  matchExpressions: z.array(term).default([]),
});
export type Selector = z.infer<typeof selectorSchema>;

export function termsOf({ matchLabels, matchExpressions }: Selector): Term[] {
  const equalities = Object.entries(matchLabels).map(
    ([key, value]): Term => ({ key, operator: "In", values: [value] }),
  );
  return [...equalities, ...matchExpressions].sort((a, b) => compare(a.key, b.key));
}

export function selects(terms: readonly Term[], labels: Labels): boolean {
  return terms.every(({ key, operator, values }) => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    const isFound = value !== undefined && (values.length === 0 || values.includes(value));
    return isFound === (operator === "In" || operator === "Exists");
  });
}

/** In the syntax of kubectl. */
export function formatSelector(selector: Selector): string {
  const format = ({ key, operator, values }: Term): string =>
    values.length > 0
      ? `${key} ${operator.toLowerCase()} (${values.toSorted().join(",")})`
      : `${operator === "Exists" ? "" : "!"}${key}`;
  return termsOf(selector).map(format).join(",");
}
