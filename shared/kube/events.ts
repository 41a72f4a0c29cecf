import { createHash } from "node:crypto";
import type { CoreV1Event } from "@kubernetes/client-node";
import { type Clock, timestamp } from "../base/clock.ts";
import { shorten } from "../base/text.ts";
import type { Kube } from "./client.ts";
import { Outdated } from "./errors.ts";
import { EVENT, type KubeObject } from "./objects.ts";

export const EVENT_SOURCE = "ipledger";

export interface Notice {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** The library has times as Dates, and the wire has them as text. */
type Event = Omit<CoreV1Event, `${"first" | "last"}Timestamp`> & Record<`${"first" | "last"}Timestamp`, string>;

/** Well inside the hour after which the API server forgets an Event, so a lasting fault is seldom without one. */
const REPEAT_AFTER_MS = 10 * 60_000;
const MOST_REMEMBERED = 5000;

/** An Event is named after what it says, so saying it again, from any instance, adds nothing. */
export class EventRecorder {
  private readonly sent = new Map<string, number>();

  constructor(
    private readonly kube: Kube,
    private readonly clock: Clock,
  ) {}

  async record({ apiVersion, kind, metadata }: KubeObject, { type, reason, message }: Notice): Promise<void> {
    const { name, namespace, uid } = metadata;
    const digest = createHash("sha256").update(`${uid} ${reason} ${message}`).digest("hex").slice(0, 16);
    const [now, time] = [this.clock.monotonic(), timestamp(this.clock.now())];
    if (now < (this.sent.get(digest) ?? 0)) return;
    try {
      await this.kube.create(EVENT, {
        metadata: { namespace: namespace ?? "default", name: `${name.slice(0, 200).replace(/[.-]+$/, "")}.${digest}` },
        involvedObject: { apiVersion, kind, name, namespace, uid },
        type,
        reason,
        message: shorten(message, 1000),
        source: { component: EVENT_SOURCE },
        firstTimestamp: time,
        lastTimestamp: time,
        count: 1,
      } satisfies Event);
    } catch (error) {
      if (!(error instanceof Outdated)) throw error;
    }
    if (this.sent.size >= MOST_REMEMBERED) this.sent.clear();
    this.sent.set(digest, now + REPEAT_AFTER_MS);
  }
}
