import type { JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { Concerns } from "../concerns.tsx";
import { links, useParameters } from "../links.ts";
import { type Columns, Paged, Table, usePage } from "../lists.tsx";
import { Ago, Badge, Card, Heading } from "../parts.tsx";
import { number, sentence } from "../words.ts";

type Cluster = Answer<"clusters">["items"][number];

const SETTINGS = {
  same: "",
  unknown: "",
  differs: "differ from this page's config",
  absent: "not in this page's config",
};

const FUNCTIONS: Columns<Cluster["functions"][number]> = {
  Function: (row) => <strong>{row.function}</strong>,
  State: ({ state }) => <Badge tone={state === "ok" ? "good" : state === "unknown" ? "plain" : "bad"}>{state}</Badge>,
  "Last sweep": ({ lastSweep, state }) =>
    lastSweep ? (
      <Ago time={lastSweep} />
    ) : (
      <span class="muted">{state === "unknown" ? "not told to the ledger" : "none yet"}</span>
    ),
  Waiters: ({ waiters = 0 }) => <span class={waiters > 0 ? "count" : "count muted"}>{number(waiters)}</span>,
  Settings: ({ config }) => SETTINGS[config],
};

function ClusterCard({ name, space, state, note, functions, findings }: Cluster): JSX.Element {
  return (
    <Card
      title={name}
      hint={
        <>
          {state}, in space <Link href={links.space(space)}>{space}</Link>
        </>
      }
    >
      {note && <p class="remark">{sentence(note)}</p>}
      <Table rows={functions} columns={FUNCTIONS} />
      {findings.length > 0 && <Concerns items={findings.map(({ cluster: _, ...rest }) => rest)} />}
    </Card>
  );
}

export function Clusters(): JSX.Element {
  const { name } = useParameters();
  return (
    <>
      <Heading title={name ? `Cluster ${name}` : "Clusters"} trail={name ? [["Clusters", "/clusters"]] : []}>
        Each function compares its cluster with the ledger every few minutes, in a sweep.
      </Heading>
      <Paged
        page={usePage("clusters", 12, { name })}
        empty="The ledger has no such cluster. It may have been renamed or retired."
      >
        {(rows) => (
          <div class="pair">
            {rows.map((row) => (
              <ClusterCard key={row.name} {...row} />
            ))}
          </div>
        )}
      </Paged>
    </>
  );
}
