/** Where log lines go: to Cloud Logging as JSON, or to a terminal as text. */
import pino from "pino";
import { printable } from "../base/text.ts";
import { type Log, type LogSink, logTo, type Severity } from "../controller/log.ts";

const SEVERITIES: Severity[] = ["debug", "info", "warning", "error"];

/** Every line has this as its field `app`, so that one filter finds the functions' lines and the pods'. */
export const APP = "ipledger";

/** Cloud Logging JSON, or readable lines on a terminal. `project` links lines to their trace. */
export function createLog(least: Severity, project?: string, copyTo?: LogSink): Log {
  const sink = process.stdout.isTTY ? readableSink(process.stdout) : jsonSink(process.stdout.fd, project);
  return logTo((severity, message, fields) => {
    if (SEVERITIES.indexOf(severity) < SEVERITIES.indexOf(least)) return;
    sink(severity, message, fields);
    copyTo?.(severity, message, fields);
  });
}

function jsonSink(fd: number, project: string | undefined): LogSink {
  const logger = pino(
    {
      level: "debug",
      base: { app: APP },
      messageKey: "message",
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ severity: label === "warn" ? "WARNING" : label.toUpperCase() }) },
    },
    // Synchronous, since a function's instance may be stopped the moment that it has answered.
    pino.destination({ fd, sync: true }),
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
