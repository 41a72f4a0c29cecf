/** The cells of a subnet's map. It is one stop for the Tab key, and the arrow keys move within it. */

import type { JSX } from "preact";
import { Link } from "wouter-preact";
import { type Cell, STATES } from "./states.tsx";
import { nameOf, percent } from "./words.ts";

const COLUMNS = 16;
const STEPS: Record<string, number> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  ArrowUp: -COLUMNS,
  ArrowDown: COLUMNS,
  Home: -256,
  End: 256,
};

/** The byte in which the cells differ: in decimal for IPv4, and in hexadecimal for IPv6. */
function labelOf(range: string): string {
  const [address = "", length] = range.split("/");
  if (!address.includes(":")) return address.split(".")[Number(length ?? 32) / 8 - 1] ?? "";
  const [head = [], tail = []] = address.split("::").map((half) => (half ? half.split(":") : []));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill(""), ...tail];
  const end = Number(length ?? 128) / 4;
  return groups
    .map((group) => group.padStart(4, "0"))
    .join("")
    .slice(end - 2, end);
}

function describe({ range, state, holder, usedPercent }: Cell): string {
  const who = holder?.cluster ? `, ${holder.kind} ${nameOf(holder)}` : "";
  return `${range}: ${state === "partly" ? `${percent(usedPercent, false)} used` : STATES[state].name}${who}`;
}

interface GridProps {
  cells: Cell[];
  current: number;
  onPoint(index: number): void;
  linkOf(cell: Cell): string;
}

export function Grid({ cells, current, onPoint, linkOf }: GridProps): JSX.Element {
  const move = (event: KeyboardEvent, from: number): void => {
    const step = STEPS[event.key];
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const links = (event.currentTarget as HTMLElement).parentElement?.querySelectorAll("a");
    links?.[Math.min(cells.length - 1, Math.max(0, from + step))]?.focus();
  };
  return (
    <nav class="grid" aria-label="Map. Move with the arrow keys">
      {cells.map((cell, i) => (
        <Link
          key={cell.range}
          href={linkOf(cell)}
          class={`swatch ${cell.state}${i === current ? " current" : ""}`}
          style={cell.state === "partly" ? { "--used": `${Math.max(12, cell.usedPercent)}%` } : undefined}
          tabIndex={i === current ? 0 : -1}
          aria-label={describe(cell)}
          data-mark={STATES[cell.state].mark}
          data-label={labelOf(cell.range)}
          onFocus={() => onPoint(i)}
          onMouseEnter={() => onPoint(i)}
          onKeyDown={(event) => move(event, i)}
        />
      ))}
    </nav>
  );
}
