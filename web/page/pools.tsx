/** How full pools and subnets are. */

import type { JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer } from "../schemas.ts";
import { links } from "./links.ts";
import { type Columns, Paged, Table, usePage } from "./lists.tsx";
import { Badge, ClusterLink, Meter } from "./parts.tsx";
import { number } from "./words.ts";

type Fullness = Omit<Answer<"subnets">["items"][number], "pools">;

/** About the time that it takes to get another subnet. */
const SOON_DAYS = 30;

function Forecast({ state, days = 0, text }: Fullness["forecast"]): JSX.Element {
  if (state === "full") return <Badge tone="bad">{text}</Badge>;
  if (state === "filling" && days <= SOON_DAYS) return <Badge tone="warn">{text}</Badge>;
  return <span class={state === "filling" ? "" : "muted"}>{text}</span>;
}

export function SubnetLink({ space, subnet }: Pick<Fullness, "space" | "subnet">): JSX.Element {
  return (
    <Link class="address" href={links.subnet(space, subnet)}>
      {subnet}
    </Link>
  );
}

export const FULLNESS: Columns<Fullness> = {
  Used: (row) => <Meter {...row} />,
  Free: ({ free, size, blockLength }) => (
    <span class="count">
      {number(free)}{" "}
      <span class="muted">
        of {number(size)}
        {blockLength && ` /${blockLength}s`}
      </span>
    </span>
  ),
  Forecast: ({ forecast }) => <Forecast {...forecast} />,
};

export function Pools({ space, limit }: { space?: string; limit: number }): JSX.Element {
  const columns: Columns<Answer<"pools">["items"][number]> = {
    Pool: ({ pool, namespaceQuota }) => (
      <span>
        <strong>{pool.replace(/^\w+\//, "")}</strong>
        <small>
          {pool.replace(/\/.*/, "")}
          {namespaceQuota !== undefined && `, ${number(namespaceQuota)} a namespace`}
        </small>
      </span>
    ),
    Cluster: ({ cluster }) => <ClusterLink name={cluster} />,
    Subnet: (row) => <SubnetLink {...row} />,
    ...FULLNESS,
  };
  const empty = <>No pool has been reported yet. Create one in a cluster that ipledger serves, and it appears here.</>;
  return (
    <Paged page={usePage("pools", limit, { space })} empty={empty}>
      {(rows) => <Table rows={rows} columns={columns} />}
    </Paged>
  );
}
