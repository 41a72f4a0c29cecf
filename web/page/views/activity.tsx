import type { JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { queryString, useParameters } from "../links.ts";
import { type Columns, Paged, Table, usePage } from "../lists.tsx";
import { Ago, ClusterLink, Heading, OwnerLink, RangeLink } from "../parts.tsx";
import { printable } from "../words.ts";

const MARKS = { allocated: "+", reserved: "R", released: "−", command: "$" };
const FILTERS = Object.entries({
  All: undefined,
  Allocations: "allocated",
  Releases: "released",
  Reservations: "reserved",
  Commands: "command",
});

const COLUMNS: Columns<Answer<"activity">["items"][number]> = {
  When: ({ at }) => <Ago time={at} />,
  Event: ({ kind }) => (
    <span class="state">
      <span class={`swatch ${kind}`} data-mark={MARKS[kind]} aria-hidden="true" />
      {kind}
    </span>
  ),
  Address: ({ range, space }) => range && <RangeLink range={range} space={space} />,
  Who: ({ holder, by }) => (holder?.cluster ? <OwnerLink owner={holder} /> : printable(by ?? "")),
  Cluster: ({ holder }) => holder?.cluster && <ClusterLink name={holder.cluster} />,
  Details: ({ command, reason, by, holder }) =>
    command ? (
      <code>ipledger {printable(command)}</code>
    ) : (
      printable([reason, holder?.cluster && by].filter(Boolean).join(", by "))
    ),
};

export function Activity(): JSX.Element {
  const { kind } = useParameters();
  return (
    <>
      <Heading title="Activity">
        The allocations and releases of the last four weeks, and the commands that changed the ledger.
      </Heading>
      <nav class="filters" aria-label="Kinds of activity">
        {FILTERS.map(([name, each]) => (
          <Link
            key={name}
            class="button"
            href={`/activity${queryString({ kind: each })}`}
            aria-current={each === kind ? "true" : undefined}
          >
            {name}
          </Link>
        ))}
      </nav>
      <div class="card">
        <Paged
          page={usePage("activity", 30, { kind })}
          empty="Nothing of this kind has happened lately. Search for an address to see its older history."
        >
          {(rows) => <Table rows={rows} columns={COLUMNS} />}
        </Paged>
      </div>
    </>
  );
}
