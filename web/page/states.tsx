/** The states of an address, each with a mark that tells it apart without its colour. */

import type { JSX } from "preact";
import type { Answer } from "../schemas.ts";

export type Cell = Answer<"map">["cells"][number];

export const STATES: Record<Cell["state"], { mark: string; name: string; meaning: string }> = {
  held: { mark: "●", name: "held", meaning: "An object has it." },
  partly: { mark: "◒", name: "partly used", meaning: "Some of its addresses are in use." },
  reserved: { mark: "R", name: "reserved", meaning: "It is kept for something else." },
  withheld: { mark: "W", name: "withheld", meaning: "Something else uses it, so no pool offers it." },
  quarantined: { mark: "Q", name: "quarantined", meaning: "Its owner vanished, and its machine may still run." },
  contested: { mark: "!", name: "contested", meaning: "It has more than one owner." },
  cooling: { mark: "~", name: "cooling down", meaning: "It was released, and rests before it is issued again." },
  free: { mark: "", name: "free", meaning: "A pool can issue it." },
  outside: { mark: "", name: "in no pool", meaning: "No pool offers it." },
};

export function State({ state }: Pick<Cell, "state">): JSX.Element {
  return (
    <span class="state">
      <span class={`swatch ${state}`} data-mark={STATES[state].mark} aria-hidden="true" />
      {STATES[state].name}
    </span>
  );
}
