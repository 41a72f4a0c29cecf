import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { Link } from "wouter-preact";
import type { Answer } from "../../schemas.ts";
import { Concerns } from "../concerns.tsx";
import { IsStale, useApi } from "../data.ts";
import { Paged, usePage } from "../lists.tsx";
import { Card, Heading, Icon, Loaded, type Tone } from "../parts.tsx";
import { Pools } from "../pools.tsx";
import { counted, number } from "../words.ts";

function verdictOn({ healthy, problems, waiters }: Answer<"status">, isStale: boolean): [Tone, string, string] {
  const waiting = `${counted(waiters, "object waits", "objects wait")} for an address`;
  if (isStale) return ["plain", "The fleet's state is unknown", "What follows is the last that could be read."];
  if (!healthy)
    return [
      "bad",
      `${counted(problems, "problem needs", "problems need")} attention`,
      waiters > 0 ? `Also, ${waiting}.` : "Nobody waits for an address.",
    ];
  if (waiters > 0) return ["warn", waiting, "The sweeps have found no problem."];
  return ["good", "All is well", "The sweeps have found no problem, and nobody waits for an address."];
}

function Verdict(status: Answer<"status">): JSX.Element {
  const [tone, headline, detail] = verdictOn(status, useContext(IsStale));
  const { clusters, unwellClusters, spaces } = status;
  return (
    <div class={`verdict ${tone}`}>
      <Icon tone={tone} />
      <div role="status">
        <strong>{headline}</strong>
        <p>{detail}</p>
      </div>
      <div class="figures">
        <Link href="/clusters">
          <b>{unwellClusters > 0 ? `${number(unwellClusters)} of ${number(clusters)}` : number(clusters)}</b>
          {clusters === 1 ? "cluster" : "clusters"}
          {unwellClusters > 0 && " unwell"}
        </Link>
        <Link href="/spaces">
          <b>{number(spaces)}</b>
          {spaces === 1 ? "space" : "spaces"}
        </Link>
      </div>
    </div>
  );
}

export function Overview(): JSX.Element {
  const [status, findings, waiters] = [useApi("status"), usePage("findings", 5), usePage("waiters", 5)];
  return (
    <>
      <Heading title="Overview" />
      <Loaded from={status}>{(data) => <Verdict {...data} />}</Loaded>
      {status.data && (
        <>
          <div class="pair">
            <Card title="Findings">
              <Paged page={findings} empty="The last sweeps found nothing wrong.">
                {(items) => <Concerns items={items} />}
              </Paged>
            </Card>
            <Card title="Waiting for an address" hint="Longest first">
              <Paged page={waiters} empty="Nobody is known to wait.">
                {(items) => <Concerns items={items} />}
              </Paged>
            </Card>
          </div>
          <Card title="Pools" hint="Those that will be full soonest come first">
            <Pools limit={8} />
          </Card>
        </>
      )}
    </>
  );
}
