import type { Problem } from "../shared/ledger/index.ts";
import type { Worker } from "../shared/worker/worker.ts";
import type { Forwarder } from "./forwarder.ts";

export type Trouble = Problem & { cluster?: string };

/** How a process fares at one moment. */
export interface Vitals {
  forwarders: readonly Forwarder[];
  /** The forwarders of discovered clusters. Those come and go, so none of them makes the process unhealthy. */
  discovered?: readonly Forwarder[];
  workers?: readonly Worker[];
  /** Another replica does the work. */
  isStandby?: boolean;
  problems?: readonly Trouble[];
  /** What is amiss, and does not make the process unhealthy. */
  warnings?: readonly Trouble[];
}
