/** What `whois` is asked about: an address, a range or a name. */

import type { Range } from "../../shared/ip/index.ts";
import { formatRange, parseHost, single } from "../../shared/ip/index.ts";
import type { Allocation, Found, Ledger, OwnerKey } from "../../shared/ledger/index.ts";
import { typedRange, wordsFor } from "../input.ts";

export interface Question {
  /** The key under which the JSON repeats the question. */
  kind: "address" | "range" | "name";
  text: string;
  /** Absent for a name. */
  range?: Range;
  find(ledger: Ledger, space: string | undefined): Promise<Found>;
}

export function questionOf(typed: string, isRange = false): Question {
  if (isRange) {
    const range = typedRange(typed);
    return { kind: "range", text: formatRange(range), range, find: (ledger, space) => ledger.search(range, space) };
  }
  // A mistyped address must be an error, and not a name that nobody has.
  if (!/[a-z]/i.test(typed) || /:|^\s*\d+\.\d+\./.test(typed)) return aboutAddress(single(parseHost(typed)));
  return aboutName(typed.trim());
}

function aboutAddress(range: Range): Question {
  const find: Question["find"] = async (ledger, space) => {
    const [current, history] = await Promise.all([ledger.allocationsAt(range, space), ledger.historyOf(range, space)]);
    return { current, history };
  };
  return { kind: "address", text: formatRange(range), range, find };
}

function aboutName(text: string): Question {
  const wanted = text.toLowerCase();
  const isNamed = ({ cluster, kind, namespace, name }: OwnerKey, { usedBy = {} }: Allocation): boolean => {
    const names: [string, string | undefined][] = [
      [kind, name],
      ["Machine", usedBy.machine],
      ["Cluster", usedBy.cluster],
    ];
    return cluster !== "" && names.some(([its, each]) => each && spellingsOf(its, namespace, each).includes(wanted));
  };
  const find: Question["find"] = async (ledger, space) => {
    const { current, history } = await ledger.searchByName(wanted.replace(/.*\//, ""), space);
    return {
      current: current.filter(({ owner, allocation }) => isNamed(owner, allocation)),
      history: history.filter(({ owner, holding }) => isNamed(owner, holding)),
    };
  };
  return { kind: "name", text, find };
}

function spellingsOf(kind: string, namespace: string, name: string): string[] {
  const names = namespace ? [name, `${namespace}/${name}`] : [name];
  return [...names, ...wordsFor(kind).flatMap((word) => names.map((each) => `${word}/${each}`))];
}
