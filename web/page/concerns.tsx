/** Findings and waiters. */

import type { JSX } from "preact";
import type { Answer } from "../schemas.ts";
import { Ago, Badge, ClusterLink, RangeLink } from "./parts.tsx";
import { printable, sentence } from "./words.ts";

const TONES = { problem: "bad", warning: "warn", notice: "plain" } as const;

export function Concerns({ items }: { items: Answer<"findings">["items"] }): JSX.Element {
  return (
    <ul class="concerns">
      {items.map(({ severity, reason, message, advice, cluster, object, since, address, space }, i) => (
        <li key={i}>
          <div class="line">
            <Badge tone={TONES[severity]}>{reason}</Badge>
            {object && <strong>{printable(object.replace("/", " "))}</strong>}
            {address && <RangeLink range={address} space={space} />}
            {cluster && (
              <span class="muted">
                in <ClusterLink name={cluster} />
              </span>
            )}
            {since && (
              <span class="muted">
                for <Ago time={since} suffix="" />
              </span>
            )}
          </div>
          <p>{sentence(message)}</p>
          {advice && advice !== items[i + 1]?.advice && <p class="muted">{advice}</p>}
        </li>
      ))}
    </ul>
  );
}
