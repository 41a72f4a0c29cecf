import { hostname } from "node:os";
import { GoogleAuth } from "google-auth-library";
import * as z from "zod";
import { messageOf } from "../shared/base/errors.ts";
import { printable } from "../shared/base/text.ts";
import type { LogSink } from "../shared/controller/log.ts";
import { APP } from "../shared/host/log-sinks.ts";

/** About a minute of the busiest forwarder. Past it lines are dropped, but they are on standard output as well. */
const MOST_WAITING = 20_000;
const LINES_A_REQUEST = 1000;

type Write = (body: object) => Promise<unknown>;

function writeToGoogle(projectId: string): Write {
  const auth = new GoogleAuth({ projectId, scopes: "https://www.googleapis.com/auth/logging.write" });
  return (data) =>
    auth.request({ method: "POST", url: "https://logging.googleapis.com/v2/entries:write", data, timeout: 10_000 });
}

/** Google has written what it could of the batch, and would refuse the rest again. It lists those by their index. */
const refusal = z.object({
  status: z.literal([400, 413]),
  response: z
    .object({
      data: z.object({
        error: z.object({
          details: z.array(z.object({ logEntryErrors: z.record(z.string(), z.unknown()).optional() })),
        }),
      }),
    })
    .optional()
    .catch(undefined),
});

/** For a pod whose output nothing collects: without its heartbeat in Cloud Logging, no alert could miss it. */
export class CloudLogging {
  /** Lines that Google refused, or that found no room. */
  dropped = 0;
  private readonly waiting: object[] = [];
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly project: string,
    private readonly write: Write = writeToGoogle(project),
  ) {}

  readonly sink: LogSink = (severity, message, fields) => {
    if (this.waiting.length >= MOST_WAITING) return void this.dropped++;
    this.waiting.push({
      severity: severity.toUpperCase(),
      timestamp: new Date().toISOString(),
      trace: fields.trace && `projects/${this.project}/traces/${fields.trace}`,
      jsonPayload: { app: APP, message, ...fields },
    });
    if (!this.timer) this.sendIn(1000);
  };

  private sendIn(ms: number): void {
    this.timer = this.waiting.length > 0 ? setTimeout(() => this.send(), ms).unref() : undefined;
  }

  private async send(): Promise<void> {
    const entries = this.waiting.slice(0, LINES_A_REQUEST);
    const labels = { project_id: this.project, location: "global", namespace: APP, job: APP, task_id: hostname() };
    try {
      await this.write({
        logName: `projects/${this.project}/logs/${APP}`,
        resource: { type: "generic_task", labels },
        entries,
        partialSuccess: true,
      });
    } catch (error) {
      const refused = refusal.safeParse(error).data;
      if (!refused) {
        console.error(`cannot write to Cloud Logging: ${printable(messageOf(error))}`);
        return this.sendIn(30_000);
      }
      const named = refused.response?.data.error.details.flatMap(({ logEntryErrors = {} }) =>
        Object.keys(logEntryErrors),
      );
      const count = named?.length || entries.length;
      this.dropped += count;
      console.error(
        `Cloud Logging refused ${count} of ${entries.length} lines, which are dropped: ${printable(messageOf(error))}`,
      );
    }
    this.waiting.splice(0, entries.length);
    this.sendIn(1000);
  }
}
