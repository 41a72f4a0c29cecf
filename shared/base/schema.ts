import { closest, distance } from "fastest-levenshtein";
import * as z from "zod";
import { attempt, InputError } from "./errors.ts";
import { memoized } from "./memoized.ts";
import { quote } from "./text.ts";

function fieldName(path: readonly PropertyKey[]): string {
  return path.map((part, i) => (typeof part === "number" ? `[${part}]` : `${i ? "." : ""}${String(part)}`)).join("");
}

/** `; did you mean "x"?` when a known word is near enough to be what was meant, else the list of known words. */
export function suggestion(word: string, known: readonly string[]): string {
  if (known.length === 0) return "";
  const lowered = known.map((each) => each.toLowerCase());
  const nearest = closest(word.toLowerCase(), lowered);
  const isNear = distance(word.toLowerCase(), nearest) <= Math.max(2, nearest.length / 3);
  return isNear ? `; did you mean "${known[lowered.indexOf(nearest)]}"?` : `; expected one of: ${known.join(", ")}`;
}

/**
 * Stricter than `suggestion`, for where an unknown word may well be right: one typo in six letters, and two at most.
 */
export function isTypoOf(word: string, known: string): boolean {
  return distance(word.toLowerCase(), known.toLowerCase()) <= Math.min(2, known.length / 6);
}

/** An object that people type: an unknown key is an error that suggests the right one. */
export function typedObject<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => `unknown key ${quote(key)}${suggestion(key, Object.keys(shape))}`).join(" ")
        : undefined,
  });
}

/** Of a cluster, a space or a source. */
export const fleetName = z
  .string()
  .regex(/^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$/, "must be up to 63 lower-case letters, digits, dots and dashes");

/** Of a secret in Google's Secret Manager. */
export const secretName = z
  .string()
  .regex(/^projects\/[-\w.:]+\/secrets\/[-\w]+$/, "must be projects/PROJECT/secrets/SECRET");

/** A zod transform around one of our own parsers. */
export function parsedBy<In, Out>(read: (input: In) => Out): (input: In, context: z.RefinementCtx) => Out {
  return (input, context) => {
    const result = attempt(() => read(input));
    if (!(result instanceof InputError)) return result;
    context.addIssue({ code: "custom", message: result.message });
    return z.NEVER;
  };
}

export const plainMessages: z.core.ParseContext<z.core.$ZodIssue> = {
  error: (issue) => (issue.code === "invalid_type" && issue.input === undefined ? "is required" : undefined),
};

export function describeIssue(issue: z.core.$ZodIssue): string {
  return issue.path.length > 0 ? `${fieldName(issue.path)}: ${issue.message}` : issue.message;
}

const compiled = memoized((schema: z.ZodType) => z.compile(schema));

/**
 * Parses outside data, or throws an InputError that names the fields. A schema is compiled at its first use, so one that
 * is used often must be made only once.
 */
export function parse<T>(schema: z.ZodType<T>, input: unknown): T {
  const result = (compiled(schema) as z.ZodType<T>).safeParse(input);
  if (result.success) return result.data;
  // Custom messages take zod off its compiled path, so they are asked for only once the input is known to be bad.
  const { issues } = schema.safeParse(input, plainMessages).error ?? result.error;
  throw new InputError(issues.slice(0, 5).map(describeIssue).join("; "));
}

export function parseJson<T>(schema: z.ZodType<T>, text: string): T {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // The engine's own message quotes the input, which may hold a credential.
    throw new InputError("is not JSON");
  }
  return parse(schema, value);
}

/** A duration such as `90s`, `15m`, `2h` or `30d`, in milliseconds. */
export function parseDuration(text: string): number {
  const units: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
  if (!/^(\d{1,6}[smhd]){1,4}$/.test(text)) throw new InputError(`${quote(text)} is not a duration such as 90s or 15m`);
  return [...text.matchAll(/(\d+)(\D)/g)].reduce(
    (ms, [, count, unit]) => ms + Number(count) * (units[unit ?? ""] ?? 0),
    0,
  );
}
