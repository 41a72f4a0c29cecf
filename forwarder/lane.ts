import type { Watch } from "../shared/controller/index.ts";
import type { Problem } from "../shared/ledger/index.ts";
import type { ListWatch } from "./list-watch.ts";
import type { Outbox, Publish } from "./outbox.ts";

/** All that the forwarder knows of a function. */
export interface Route {
  function: string;
  watches: Watch[];
  publish: Publish;
  /** Where `publish` sends to. Undefined for a function in this process. */
  topic?: string;
  /** Set where no Cloud Scheduler job sends the sweeps. */
  sweepEveryMs?: number;
  /** For a function in this process: what keeps it from serving the cluster. */
  problem?(): Problem | undefined;
  /** For a function in this process: makes the writes that it has put off. */
  close?(): Promise<void>;
}

/** A route at work: its watches, and its queue. */
export interface Lane {
  route: Route;
  loops: ListWatch[];
  outbox: Outbox;
}
