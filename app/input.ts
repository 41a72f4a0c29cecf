/** Addresses, times and spaces as people type or paste them. */

import { InputError, within } from "../shared/base/errors.ts";
import { fleetName, parse, suggestion } from "../shared/base/schema.ts";
import { quote } from "../shared/base/text.ts";
import { formatAddress, formatRange, parseCidr, parseRange, type Range } from "../shared/ip/index.ts";
import type { Fleet } from "./context.ts";

/** `10.0.0.5/24` could mean the address or its subnet, and to guess would reserve or release the wrong one. */
export function typedRange(text: string): Range {
  const cidr = text.includes("/") ? parseCidr(text.trim()) : undefined;
  if (cidr && cidr.address !== cidr.first) {
    throw new InputError(
      `${quote(text)} has host bits set: write ${formatAddress(cidr.address)} or ${formatRange(cidr)}`,
    );
  }
  return parseRange(text.trim().replace(/[–—]/, "-"));
}

export interface Period {
  from: number;
  /** Inclusive. */
  to: number;
}

/** A day, a minute or a second, whole. Without an offset it is UTC, like every time that we print. */
export function typedPeriod(text: string): Period {
  const [, day, minute, second, fraction, zone = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?)? ?(Z|UTC|[+-]\d\d:?\d\d)?$/i.exec(text.trim()) ?? [];
  const from = Date.parse(
    `${day}T${minute ?? "00:00"}${second ?? ":00"}${fraction ?? ""}${/^[zu]/i.test(zone) ? "Z" : zone.replace(/(\d\d):?(\d\d)/, "$1:$2")}`,
  );
  // The engine would read 30 February as a day in March.
  if (!day || Number.isNaN(from) || !new Date(`${day}T00:00:00Z`).toISOString().startsWith(day)) {
    throw new InputError(
      `${quote(text)} is not a time such as 2026-03-01, "2026-03-01 14:05" or 2026-03-01T14:05:00+01:00`,
    );
  }
  return { from, to: from + (fraction ? 0 : second ? 999 : minute ? 59_999 : 86_399_999) };
}

/** Throws if there are several different ones. */
export function onlySpace(spaces: readonly string[]): string | undefined {
  if (new Set(spaces).size > 1)
    throw new InputError(`say which space with --space: ${[...new Set(spaces)].join(", ")}`);
  return spaces[0];
}

/** A misspelt space must not quietly become a new one. With no name, the only one that the config has. */
export async function knownSpace({ config, clusters, ledger }: Fleet, name: string | undefined): Promise<string> {
  if (name === undefined) return onlySpace(clusters.map(({ space }) => space)) ?? "";
  const configured = config.clusters.flatMap(({ space, allowedSpaces }) => [space, ...allowedSpaces]);
  if (configured.includes(name)) return name;
  const known = [...new Set([...configured, ...(await ledger.spaces()).map((space) => space.name)])];
  if (!known.includes(name)) throw new InputError(`there is no space ${quote(name)}${suggestion(name, known)}`);
  return name;
}

/** It goes into a document that has a size limit, and into tables. */
export function typedReason(text: string | undefined): string {
  const reason = text?.trim().replace(/\s+/g, " ") ?? "";
  if (!reason || reason.length > 500)
    throw new InputError("give a --reason of up to 500 characters, for whoever finds this later");
  return reason;
}

export function typedSource(text: string): string {
  return within("--source", () => parse(fleetName, text));
}

/** People may type a kind whole, or by its last word, such as `claim` for IPAddressClaim. */
export function wordsFor(kind: string): string[] {
  return [kind, kind.replace(/.*(?=[A-Z])/, "")].map((word) => word.toLowerCase());
}
