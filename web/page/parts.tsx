/** The small parts that every view is made of. */

import type { ComponentChildren, JSX } from "preact";
import { useContext, useEffect, useId } from "preact/hooks";
import { Link } from "wouter-preact";
import { ApiError, IsStale, type Loading } from "./data.ts";
import { links } from "./links.ts";
import { duration, minute, nameOf, type Owner, percent, sentence } from "./words.ts";

export type Tone = "good" | "warn" | "bad" | "plain";

/** Each tone has a shape of its own, so that none depends on its colour. */
const SHAPES: Record<Tone, string> = {
  good: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M5 8.2l2.1 2.1L11 6",
  warn: "M8 2l6.6 11.7H1.4zM8 6.5v3M8 11.6v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  plain: "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M5.5 8h5",
};

export function Icon({ tone }: { tone: Tone }): JSX.Element {
  return (
    <svg class={`icon ${tone}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={SHAPES[tone]} />
    </svg>
  );
}

interface Toned {
  tone: Tone;
  children: ComponentChildren;
}

/** Good news that is out of date is no good news. */
export function Badge({ tone: given, children }: Toned): JSX.Element {
  const isOld = useContext(IsStale) && given === "good";
  const tone = isOld ? "plain" : given;
  return (
    <span class={`badge ${tone}`}>
      <Icon tone={tone} />
      <span>
        {isOld && "was "}
        {children}
      </span>
    </span>
  );
}

export function Note({ tone, children }: Toned): JSX.Element {
  return (
    <div class={`note ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Icon tone={tone} />
      <div>{children}</div>
    </div>
  );
}

export function Heading({
  title,
  trail = [],
  children,
}: {
  title: string;
  trail?: [string, string][];
  children?: ComponentChildren;
}): JSX.Element {
  useEffect(() => {
    document.title = `${title} · ipledger`;
  }, [title]);
  return (
    <div class="heading">
      {trail.length > 0 && (
        <nav aria-label="Where this is">
          {trail.map(([name, href]) => (
            <Link key={href} href={href}>
              {name}
            </Link>
          ))}
        </nav>
      )}
      <h1>{title}</h1>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Card({
  title,
  hint,
  children,
}: {
  title: string;
  hint?: ComponentChildren;
  children: ComponentChildren;
}): JSX.Element {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {hint && <div class="hint">{hint}</div>}
      </header>
      {children}
    </section>
  );
}

export function adviceOn(error: Error): JSX.Element {
  const status = error instanceof ApiError ? error.status : 0;
  if (status === 400) return <>Correct the search or the link.</>;
  if (status === 401 || status === 403) return <>Reload the page to sign in again.</>;
  if (status === 0)
    return (
      <>
        Check that <code>ipledger ui</code> is still running. This page keeps trying.
      </>
    );
  return (
    <>
      <code>ipledger doctor</code> checks the way to the ledger. This page keeps trying.
    </>
  );
}

export function Loaded<T>({
  from,
  children,
}: {
  from: Loading<T>;
  children: (data: T) => ComponentChildren;
}): JSX.Element {
  const { data, error, isPlaceholderData } = from;
  if (data) return <div aria-busy={isPlaceholderData}>{children(data)}</div>;
  if (!error)
    return (
      <p class="empty" role="status">
        Reading the ledger…
      </p>
    );
  return (
    <Note tone="bad">
      <strong>This cannot be shown.</strong> {sentence(error.message.replace(/^(q|space|range|at): /, ""))}{" "}
      {adviceOn(error)}
    </Note>
  );
}

/** The default of the alert on a full pool. */
const NEARLY_FULL_PERCENT = 90;

export function Meter({
  usedPercent,
  size,
  free,
}: {
  usedPercent: number;
  size: number | string;
  free: number | string;
}): JSX.Element {
  const tone = free === 0 ? "bad" : usedPercent >= NEARLY_FULL_PERCENT ? "warn" : "";
  return (
    <span class={`meter ${tone}`}>
      <span class="track">
        <span style={{ width: size === free ? 0 : `max(2px, ${usedPercent}%)` }} />
      </span>
      {percent(usedPercent, size === free)}
    </span>
  );
}

export function Ago({ time, suffix = " ago" }: { time: string; suffix?: string }): JSX.Element {
  return (
    <time dateTime={time} title={`${minute(time)} UTC`}>
      {duration(Date.now() - Date.parse(time))}
      {suffix}
    </time>
  );
}

export function ClusterLink({ name }: { name: string | undefined }): JSX.Element | null {
  return name ? <Link href={links.cluster(name)}>{name}</Link> : null;
}

export function OwnerLink({ owner }: { owner: Owner }): JSX.Element {
  if (!owner.cluster) return <span>{owner.kind}</span>;
  return (
    <span>
      <span class="muted">{owner.kind} </span>
      <Link href={links.whois(`${owner.kind}/${nameOf(owner)}`)}>{nameOf(owner)}</Link>
    </span>
  );
}

export function RangeLink({ range, space }: { range: string; space?: string }): JSX.Element {
  return (
    <Link class="address" href={links.whois(range, space)}>
      {range}
    </Link>
  );
}
