import type { JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { useApi } from "../data.ts";
import { links, useParameters } from "../links.ts";
import { type Columns, Paged, Table, usePage } from "../lists.tsx";
import { Badge, Card, Heading, Loaded, Meter, Note } from "../parts.tsx";
import { FULLNESS, Pools, SubnetLink } from "../pools.tsx";
import { counted, minute, number, sentence } from "../words.ts";

type Row = Answer<"spaces">["items"][number];

function State({ open, frozen, contested, awaitsNetBox, awaitedImports }: Row): JSX.Element {
  if (contested > 0) return <Badge tone="bad">{number(contested)} contested</Badge>;
  if (frozen) return <Badge tone="warn">frozen</Badge>;
  if (awaitsNetBox) return <Badge tone="bad">waits for NetBox</Badge>;
  if (awaitedImports.length > 0) return <Badge tone="bad">waits for an import</Badge>;
  return open ? <Badge tone="good">open</Badge> : <Badge tone="plain">a cluster is joining</Badge>;
}

const SPACES: Columns<Row> = {
  Space: ({ space }) => (
    <Link class="name" href={links.space(space)}>
      {space}
    </Link>
  ),
  State: (row) => <State {...row} />,
  Taken: ({ taken }) => <span class="count">{number(taken)}</span>,
  Subnets: ({ subnets }) => <span class="count">{number(subnets)}</span>,
  "Fullest subnet": ({ space, fullest }) => fullest && <SubnetLink space={space} subnet={fullest.subnet} />,
  Used: ({ fullest }) => fullest && <Meter {...fullest} />,
};

export function Spaces(): JSX.Element {
  const empty = (
    <>
      There is no space yet. Start <code>ipledger run</code>, and its clusters' spaces appear here.
    </>
  );
  return (
    <>
      <Heading title="Spaces">A space is a network in which an address may be used only once.</Heading>
      <div class="card">
        <Paged page={usePage("spaces", 25)} empty={empty}>
          {(rows) => <Table rows={rows} columns={SPACES} />}
        </Paged>
      </div>
    </>
  );
}

function Closure({ space, frozen, awaitedImports, awaitsNetBox }: Row): JSX.Element | null {
  if (frozen)
    return (
      <Note tone="warn">
        Frozen since {minute(frozen.since)} UTC: {sentence(frozen.reason)} It issues nothing until you run{" "}
        <code>ipledger unfreeze {space}</code>.
      </Note>
    );
  if (awaitsNetBox)
    return (
      <Note tone="warn">
        It issues nothing before its first sync with NetBox. Run <code>ipledger netbox sync</code>.
      </Note>
    );
  if (awaitedImports.length === 0) return null;
  return (
    <Note tone="warn">
      It issues nothing until {awaitedImports.slice(0, 5).join(", ")} can be imported. <code>ipledger verify</code> says
      what is in the way.
    </Note>
  );
}

const SUBNETS: Columns<Answer<"subnets">["items"][number]> = {
  Subnet: (row) => <SubnetLink {...row} />,
  Pools: ({ pools }) => <span class="count">{number(pools)}</span>,
  ...FULLNESS,
};

export function Space(): JSX.Element {
  const { name = "" } = useParameters();
  const [spaces, subnets] = [useApi("spaces", { space: name }), usePage("subnets", 15, { space: name })];
  const row = spaces.data?.items.find(({ space }) => space === name);
  return (
    <>
      <Heading title={`Space ${name}`} trail={[["Spaces", "/spaces"]]}>
        {row && (
          <>
            <State {...row} /> {counted(row.taken, "address is", "addresses are")} taken.
          </>
        )}
      </Heading>
      <Loaded from={spaces}>
        {() => (
          <>
            {row && <Closure {...row} />}
            <Card title="Subnets" hint="Open one to see its addresses">
              <Paged page={subnets} empty="No pool lies in this space. Search for a CIDR to see its map all the same.">
                {(rows) => <Table rows={rows} columns={SUBNETS} />}
              </Paged>
            </Card>
            <Card title="Pools" hint="Those that will be full soonest come first">
              <Pools space={name} limit={15} />
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}
