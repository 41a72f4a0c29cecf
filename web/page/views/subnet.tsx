import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { useApi } from "../data.ts";
import { Grid } from "../grid.tsx";
import { links, useLinkWith, useParameters } from "../links.ts";
import { type Columns, Table } from "../lists.tsx";
import { Card, ClusterLink, Heading, Loaded, Note, OwnerLink, RangeLink } from "../parts.tsx";
import { type Cell, STATES, State } from "../states.tsx";
import { counted, number, percent, printable } from "../words.ts";

const DAY_MS = 86_400_000;
/** As far back as the server knows what was in a block. The field beside the slider goes further. */
const SLIDER_DAYS = 27;

/** `at` is a minute in UTC, as a `datetime-local` field has it. */
function TimeControl({ at }: { at: string | undefined }): JSX.Element {
  const [[, navigate], linkWith] = [useLocation(), useLinkWith()];
  // The first step into the past is one entry in the browser's history, however far the slider is then dragged.
  const show = (time: string | undefined): void => navigate(linkWith({ at: time }), { replace: at !== undefined });
  const minuteAt = (daysBack: number): string => new Date(Date.now() - daysBack * DAY_MS).toISOString().slice(0, 16);
  const daysBack = at ? Math.round((Date.now() - Date.parse(`${at.slice(0, 16)}Z`)) / DAY_MS) || 0 : 0;
  const field = useRef<HTMLInputElement>(null);
  // Setting the field at every refresh would wipe a date that is half typed.
  useEffect(() => {
    if (field.current && field.current.value !== (at ?? "")) field.current.value = at ?? "";
  }, [at]);
  const said = at ? `${counted(daysBack, "day")} ago` : "now";
  return (
    <div class="time">
      <label class="slider">
        <span>Show it as of</span>
        <input
          type="range"
          min={-SLIDER_DAYS}
          max={0}
          value={-daysBack}
          aria-valuetext={said}
          onInput={({ currentTarget: { valueAsNumber } }) =>
            show(valueAsNumber < 0 ? minuteAt(-valueAsNumber) : undefined)
          }
        />
        <b aria-hidden="true">{said}</b>
      </label>
      <label>
        <span>UTC</span>
        <input
          type="datetime-local"
          ref={field}
          max={minuteAt(0)}
          onChange={({ currentTarget: { value } }) => value && show(value)}
        />
      </label>
      {/* It keeps its room, or the slider would jump while it is dragged. */}
      <Link class={at ? "button" : "button unneeded"} href={linkWith({ at: undefined })}>
        Back to now
      </Link>
    </div>
  );
}

function Details({ cell: { range, state, holder, used, usedPercent, opens } }: { cell: Cell }): JSX.Element {
  return (
    <div class="details">
      <b class="address">{range}</b>
      <State state={state} />
      {holder && <OwnerLink owner={holder} />}
      {holder?.cluster && (
        <span class="muted">
          in <ClusterLink name={holder.cluster} />
        </span>
      )}
      {state === "partly" && (
        <span>
          {counted(used, "address", "addresses")}, {percent(usedPercent, false)}
        </span>
      )}
      <span class="muted">{holder?.reason ? printable(holder.reason) : STATES[state].meaning}</span>
      <small>{opens && !holder ? "Select it to look inside." : "Select it to see who has had it."}</small>
    </div>
  );
}

function Legend({ cells }: { cells: Cell[] }): JSX.Element {
  const counts = (Object.keys(STATES) as Cell["state"][]).map(
    (state) => [state, cells.filter((each) => each.state === state).length] as const,
  );
  return (
    <ul class="legend">
      {counts
        .filter(([, count]) => count > 0)
        .map(([state, count]) => (
          <li key={state}>
            <State state={state} />
            <span class="count">{number(count)}</span>
          </li>
        ))}
    </ul>
  );
}

function SubnetMap({
  map: { space, cells, hasBlocks },
  at,
}: {
  map: Answer<"map">;
  at: string | undefined;
}): JSX.Element {
  const [pointed, setPointed] = useState<string>();
  const current = Math.max(
    0,
    cells.findIndex(({ range, used }) => (pointed ? range === pointed : used !== 0)),
  );
  const linkOf = ({ range, opens, holder }: Cell): string =>
    opens && !holder ? links.subnet(space, opens, at) : links.whois(holder && opens ? holder.range : range, space);
  const columns: Columns<Cell> = {
    [hasBlocks ? "Block" : "Address"]: (cell) =>
      cell.holder ? (
        <RangeLink range={cell.holder.range} space={space} />
      ) : (
        <Link class="address" href={linkOf(cell)}>
          {cell.range}
        </Link>
      ),
    State: ({ state }) => <State state={state} />,
    "In use": ({ state, used }) => state === "partly" && <span class="count">{number(used)}</span>,
    Owner: ({ holder }) => holder && <OwnerLink owner={holder} />,
    Cluster: ({ holder }) => holder?.cluster && <ClusterLink name={holder.cluster} />,
    For: ({ holder }) => printable(holder?.reason ?? holder?.request ?? holder?.usedBy?.machine ?? ""),
  };
  const rows = cells.filter(
    ({ used, holder }, i) => used !== 0 && (!holder || holder.range !== cells[i - 1]?.holder?.range),
  );
  return (
    <>
      <Card
        title={hasBlocks ? `Blocks of /${cells[0]?.range.split("/")[1]}` : "Addresses"}
        hint={<TimeControl at={at} />}
      >
        <div class="map">
          <Grid {...{ cells, current, linkOf }} onPoint={(i) => setPointed(cells[i]?.range)} />
          <div class="beside">
            {cells[current] && <Details cell={cells[current]} />}
            <Legend cells={cells} />
          </div>
        </div>
      </Card>
      <Card title={at ? "In use then" : "In use"}>
        {rows.length > 0 ? (
          <Table rows={rows} columns={columns} />
        ) : (
          <p class="empty">The ledger knows of nothing here{at && " at that time"}.</p>
        )}
      </Card>
    </>
  );
}

export function Subnet(): JSX.Element {
  const { space = "", range = "", at } = useParameters();
  const map = useApi("map", { space, range, at });
  const parents = map.data?.parents.map((each): [string, string] => [each, links.subnet(space, each, at)]) ?? [];
  return (
    <>
      <Heading
        title={range || "Subnet"}
        trail={[["Spaces", "/spaces"], [space || "Space", links.space(space)], ...parents]}
      >
        {at &&
          `As it was at ${at.replace("T", " ")} UTC, within today's pools. The ledger does not know what came before its import, nor past cool-downs.`}
      </Heading>
      {map.data?.isIncomplete && (
        <Note tone="warn">
          More than four weeks back, only allocations of a whole block are shown. Open a range of 256 addresses to see
          the others.
        </Note>
      )}
      <Loaded from={map}>{(data) => <SubnetMap key={data.range} map={data} at={at} />}</Loaded>
    </>
  );
}
