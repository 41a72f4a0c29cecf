/** The frame around the views: the navigation, the search box, and the age of the data. */

import { QueryClientProvider } from "@tanstack/preact-query";
import { type JSX, render } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { Link, Route, Switch, useLocation } from "wouter-preact";
import { client, type Freshness, IsStale, useFreshness } from "./data.ts";
import { links, useParameters } from "./links.ts";
import { adviceOn, Heading, Icon, Note } from "./parts.tsx";
import { Activity } from "./views/activity.tsx";
import { Clusters } from "./views/clusters.tsx";
import { Overview } from "./views/overview.tsx";
import { Space, Spaces } from "./views/spaces.tsx";
import { Subnet } from "./views/subnet.tsx";
import { Whois } from "./views/whois.tsx";
import { duration, sentence } from "./words.ts";

/** Each with the paths of its views. */
const SECTIONS = Object.entries({
  Overview: ["/"],
  Spaces: ["/spaces", "/space", "/subnet"],
  Clusters: ["/clusters"],
  Activity: ["/activity"],
});

function Search(): JSX.Element {
  const [[, navigate], field] = [useLocation(), useRef<HTMLInputElement>(null)];
  useEffect(() => {
    const focus = (event: KeyboardEvent): void => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      field.current?.select();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  const search = (event: Event): void => {
    event.preventDefault();
    const text = field.current?.value.trim();
    if (text) navigate(links.whois(text));
  };
  return (
    <search>
      <form onSubmit={search}>
        <input
          ref={field}
          type="search"
          aria-label="Search"
          aria-keyshortcuts="/"
          placeholder="Address, CIDR or name"
          autocapitalize="none"
          spellcheck={false}
        />
        <button type="submit" class="button">
          Search
        </button>
      </form>
    </search>
  );
}

function Age({ ageMs, isStale }: Freshness): JSX.Element | null {
  if (ageMs === undefined) return null;
  return (
    <span class="age">
      {isStale && <Icon tone="bad" />}
      Read {ageMs < 2000 ? "just now" : `${duration(ageMs)} ago`}
    </span>
  );
}

function Page(): JSX.Element {
  const [[path], { q, range, name }, freshness] = [useLocation(), useParameters(), useFreshness()];
  const [main, subject] = [useRef<HTMLElement>(null), [path, q, range, name].join()];
  const opened = useRef(subject);
  // A screen reader and the Tab key go on from the top of a new view, as they would on a new page.
  useEffect(() => {
    if (opened.current === subject) return;
    opened.current = subject;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [subject]);
  const { isStale, ageMs = 0, error } = freshness;
  return (
    <IsStale.Provider value={isStale}>
      <header class="top">
        <a class="skip button" href="#main">
          Skip to the content
        </a>
        <Link class="brand" href="/">
          <img src="/icon.svg" alt="" />
          ipledger
        </Link>
        <nav aria-label="Views">
          {SECTIONS.map(([title, paths]) => (
            <Link key={title} href={paths[0] ?? "/"} aria-current={paths.includes(path) ? "page" : undefined}>
              {title}
            </Link>
          ))}
        </nav>
        <Search />
        <Age {...freshness} />
      </header>
      <main id="main" ref={main} tabIndex={-1}>
        {isStale && (
          <Note tone="bad">
            <strong>This is out of date.</strong> <span aria-live="off">It was read {duration(ageMs)} ago.</span>{" "}
            {error ? (
              <>
                {sentence(error.message)} {adviceOn(error)}
              </>
            ) : (
              "This page keeps trying."
            )}
          </Note>
        )}
        <div key={subject} class={isStale ? "stale" : undefined}>
          <Switch>
            <Route path="/" component={Overview} />
            <Route path="/spaces" component={Spaces} />
            <Route path="/space" component={Space} />
            <Route path="/subnet" component={Subnet} />
            <Route path="/whois" component={Whois} />
            <Route path="/clusters" component={Clusters} />
            <Route path="/activity" component={Activity} />
            <Route>
              <Heading title="There is no such page">
                Search for an address, or go to the <Link href="/">overview</Link>.
              </Heading>
            </Route>
          </Switch>
        </div>
      </main>
    </IsStale.Provider>
  );
}

render(
  <QueryClientProvider client={client}>
    <Page />
  </QueryClientProvider>,
  document.body,
);
