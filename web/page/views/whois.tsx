import type { JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { links, useParameters } from "../links.ts";
import { Paged, usePage } from "../lists.tsx";
import { Badge, Card, ClusterLink, Heading, Loaded, Note, OwnerLink, RangeLink } from "../parts.tsx";
import { type Cell, State } from "../states.tsx";
import { counted, duration, minute, printable, sentence } from "../words.ts";

type Tenure = Answer<"whois">["items"][number];

function Facts({ tenure, showsRange }: { tenure: Tenure; showsRange: boolean }): JSX.Element {
  const {
    range,
    space,
    cluster,
    state,
    until,
    reason,
    reservedFor,
    usedBy = {},
    request,
    source,
    by,
    endedBy,
  } = tenure;
  const facts = Object.entries({
    Machine: usedBy.machine,
    "For Cluster": usedBy.cluster,
    Request: request,
    Pool: tenure.pool,
    Source: source,
    "Reserved for": reservedFor,
    "Recorded by": by,
    [until ? "Ended because" : "Why"]: reason === reservedFor ? undefined : reason,
    "Ended by": endedBy,
  }).filter(([, value]) => value);
  return (
    <div>
      <div class="line">
        {until ? <Badge tone="plain">ended</Badge> : <State state={state as Cell["state"]} />}
        {showsRange && <RangeLink range={range} space={space} />}
        <OwnerLink owner={tenure} />
        {cluster && (
          <span class="muted">
            in <ClusterLink name={cluster} />
          </span>
        )}
      </div>
      <dl>
        {[...facts, ["Space", space]].map(([name, value = ""]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{printable(value)}</dd>
          </div>
        ))}
      </dl>
    </div>
  );
}

function Timeline({ tenures, asked }: { tenures: Tenure[]; asked: string }): JSX.Element {
  const now = Date.now();
  const start = Math.min(now - 60_000, ...tenures.map(({ since }) => Date.parse(since)));
  const placeOf = (time: number): number => Math.min(99, (100 * (time - start)) / (now - start));
  return (
    <ol class="timeline">
      {tenures.map((tenure, i) => {
        const { since, until, state, origin, range } = tenure;
        const [from, to] = [Date.parse(since), until ? Date.parse(until) : now];
        return (
          <li key={i}>
            <Facts tenure={tenure} showsRange={range !== asked} />
            <div class="period">
              <div class="track" aria-hidden="true">
                <span
                  class={`swatch ${state}`}
                  style={{ left: `${placeOf(from)}%`, right: until ? `${99 - placeOf(to)}%` : 0 }}
                />
              </div>
              <span>
                {origin === "adopted" && "before "}
                {minute(since)} to {until ? minute(until) : "now"}
              </span>
              <span class="muted">
                {origin === "adopted" && "at least "}
                {duration(to - from)}
              </span>
            </div>
          </li>
        );
      })}
    </ol>
  );
}

function Notes({ warnings, coolDowns, unknownBefore, maps }: Answer<"whois">): JSX.Element {
  return (
    <>
      {maps.length > 0 && (
        <p class="line maps">
          {maps.slice(0, 20).map(({ space, range }) => (
            <Link key={space} class="button" href={links.subnet(space, range)}>
              Map of {range} in {space}
            </Link>
          ))}
        </p>
      )}
      {warnings.map((each) => (
        <Note key={each} tone="warn">
          {sentence(each)}
        </Note>
      ))}
      {coolDowns.slice(0, 5).map(({ range, space, until }) => (
        <Note key={space + range} tone="plain">
          {range} is cooling down in space {space} until {minute(until)} UTC.
        </Note>
      ))}
      {unknownBefore && (
        <Note tone="warn">
          Nothing is known before {unknownBefore.cause}, at {minute(unknownBefore.time)} UTC.
        </Note>
      )}
    </>
  );
}

function summaryOf({ kind, items, total }: Answer<"whois">): string | undefined {
  if (kind !== "address" || total === 0 || total > items.length) return undefined;
  const present = items.filter(({ until }) => !until);
  const now =
    present.length > 0
      ? `It is ${[...new Set(present.map(({ state }) => state))].join(" and ")} now.`
      : "Nobody has it now.";
  const earlier = total - present.length;
  return `${now} ${earlier === 0 ? "No earlier owner is known." : `It has had ${counted(earlier, "earlier owner")}.`}`;
}

export function Whois(): JSX.Element {
  const { q = "", at, space } = useParameters();
  const page = usePage("whois", 50, { q, at, space });
  const answer = page.isPlaceholderData ? undefined : page.data;
  const empty =
    answer?.kind === "name"
      ? "No object of this name is known to have had an address. Give the whole name of a claim, a machine or a Cluster."
      : "The ledger lists nobody who has or had it.";
  return (
    <>
      <Heading title={printable(answer?.text ?? q) || "Search"}>
        {answer && (at ? `Only at ${at}.` : summaryOf(answer))}
      </Heading>
      <Loaded from={page}>
        {(data) => (
          <>
            <Notes {...data} />
            <Card title={data.kind === "name" ? "Its addresses" : "Who has had it"} hint="Times are in UTC">
              <Paged page={page} empty={empty}>
                {(tenures) => <Timeline tenures={tenures} asked={data.text} />}
              </Paged>
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}
