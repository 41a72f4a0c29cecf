import { hostname } from "node:os";
import { GoogleAuth } from "google-auth-library";
import { messageOf } from "../shared/base/errors.ts";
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

/** For a pod whose output nothing collects: without its heartbeat in Cloud Logging, no alert could miss it. */
export function cloudLoggingSink(project: string, write: Write = writeToGoogle(project)): LogSink {
  const labels = { project_id: project, location: "global", namespace: APP, job: APP, task_id: hostname() };
  const waiting: object[] = [];
  let timer: NodeJS.Timeout | undefined;
  const sendIn = (ms: number): void => {
    timer = waiting.length > 0 ? setTimeout(send, ms).unref() : undefined;
  };
  const send = async (): Promise<void> => {
    const entries = waiting.slice(0, LINES_A_REQUEST);
    try {
      await write({
        logName: `projects/${project}/logs/${APP}`,
        resource: { type: "generic_task", labels },
        entries,
        partialSuccess: true,
      });
      waiting.splice(0, entries.length);
      sendIn(1000);
    } catch (error) {
      console.error(`cannot write to Cloud Logging: ${messageOf(error)}`);
      sendIn(30_000);
    }
  };
  return (severity, message, fields) => {
    if (waiting.length >= MOST_WAITING) return;
    const trace = fields.trace && `projects/${project}/traces/${fields.trace}`;
    waiting.push({
      severity: severity.toUpperCase(),
      timestamp: new Date().toISOString(),
      trace,
      jsonPayload: { app: APP, message, ...fields },
    });
    if (!timer) sendIn(1000);
  };
}
