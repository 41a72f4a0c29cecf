/** Where log lines go: to Cloud Logging as JSON, or to a terminal as text. */
import pino from "pino";
import { printable } from "../base/text.ts";
import { type Log, type LogSink, logTo, type Severity } from "../controller/log.ts";

const SEVERITIES: Severity[] = ["debug", "info", "warning", "error"];

/** Some thousands of lines. Beyond them, lines that cannot be written are dropped. */
const MOST_UNWRITTEN_BYTES = 1_000_000;

/** Every line has this as its field `app`, so that one filter finds the functions' lines and the pods'. */
export const APP = "ipledger";

/** Cloud Logging JSON, or readable lines on a terminal. `project` links lines to their trace. */
export function createLog(least: () => Severity, project?: string, copyTo?: LogSink): Log {
  const sink = process.stdout.isTTY ? readableSink(process.stdout) : jsonSink(process.stdout.fd, project);
  const write: LogSink = (severity, message, fields) => {
    if (SEVERITIES.indexOf(severity) < SEVERITIES.indexOf(least())) return;
    sink(severity, message, fields);
    copyTo?.(severity, message, fields);
  };
  // It tells apart the lines of two deployments in one project, so that each has only its own alerts.
  return logTo(write, { deployment: process.env.IPLEDGER_DEPLOYMENT || undefined });
}

function jsonSink(fd: number, project: string | undefined): LogSink {
  // Synchronous, since a function's instance may be stopped the moment that it has answered.
  const destination = pino.destination({ fd, sync: true, maxLength: MOST_UNWRITTEN_BYTES });
  // A log on a full disk must not end the process. Its lines are kept, and go out with the next that can be written.
  destination.on("error", () => {});
  // With its buffer full, the destination would drop each line without trying the disk again.
  destination.on("drop", () => destination.write(""));
  const logger = pino(
    {
      level: "debug",
      base: { app: APP },
      messageKey: "message",
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ severity: label === "warn" ? "WARNING" : label.toUpperCase() }) },
    },
    destination,
  );
  return (severity, message, fields) => {
    const trace = project && fields.trace ? `projects/${project}/traces/${fields.trace}` : undefined;
    // The message goes in as a field: pino would expand a `%` in a message argument.
    logger[severity === "warning" ? "warn" : severity]({ message, ...fields, "logging.googleapis.com/trace": trace });
  };
}

export function readableSink(stream: NodeJS.WritableStream): LogSink {
  return (severity, message, { cluster, object, reason }) => {
    const subject = [cluster, object, severity === "info" ? undefined : reason].filter(Boolean).join(" ");
    const line = `${new Date().toTimeString().slice(0, 8)} ${severity.padEnd(7)} ${subject && `${subject}: `}${message}`;
    stream.write(`${printable(line)}\n`);
  };
}
