/** A deployed function: Pub/Sub pushes to `/clusters/NAME/`, so the cluster comes from the subscription. */

import { randomBytes } from "node:crypto";
import * as z from "zod";
import { attempt, InputError, within } from "../base/errors.ts";
import { memoized } from "../base/memoized.ts";
import { parse } from "../base/schema.ts";
import { quote } from "../base/text.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import { decodeMessage } from "../controller/message.ts";
import { PROBE_KIND } from "../controller/probe.ts";
import { connect, workerFor } from "./assemble.ts";
import type { Outline, Registry } from "./config.ts";
import { deployedParts } from "./deployed.ts";
import { serveHttp } from "./framework.ts";
import { shedding } from "./shedding.ts";

const envelope = z.object({
  message: z.object({ data: z.base64(), attributes: z.record(z.string(), z.string()).default({}) }),
});

export function serve(definition: FunctionDefinition, others: readonly Outline[]): void {
  const registry: Registry = [definition, ...others.map((other) => ({ ...other, config: z.unknown() }))];
  const { config, ledger, log } = deployedParts(registry);
  const workers = new Map(
    config.clusters
      .filter((cluster) => definition.name in cluster.functions)
      .map((cluster) => [
        `/clusters/${cluster.name}`,
        workerFor(definition, cluster, connect(cluster, true), ledger, log),
      ]),
  );

  const handlerOf = memoized(shedding);

  serveHttp(async (request, response) => {
    const worker = workers.get(request.path.replace(/\/$/, ""));
    const delivery = attempt(() => {
      const { data, attributes } = parse(envelope, request.body).message;
      return {
        ref: within("message.data", () => decodeMessage(Buffer.from(data, "base64").toString())),
        isOwn: (attributes.function ?? definition.name) === definition.name,
        trace: /^[0-9a-f]{32}$/.exec(attributes.trace ?? "")?.[0] ?? randomBytes(16).toString("hex"),
      };
    });
    // What is malformed is acknowledged: it would be no better the next time, and a nack slows every other message.
    const logMalformed = (message: string, trace?: string): void =>
      log.write("error", `malformed push: ${message}`, {
        ...{ cluster: worker?.parts.cluster.name, function: definition.name },
        ...{ outcome: "failed", reason: "MalformedMessage", trace },
      });
    let verdict = "ack";
    if (delivery instanceof InputError) {
      logMalformed(delivery.message);
    } else if (!worker) {
      const message = `path: ${quote(request.path)} is not /clusters/NAME for a cluster that this function serves`;
      logMalformed(message, delivery.trace);
      // Without a cluster, the ledger is the only place where `ipledger verify` can learn of it.
      if (delivery.isOwn && delivery.ref.kind === PROBE_KIND && definition.holds !== "nothing")
        await ledger.reports
          .probe(delivery.ref.name)
          .edit(() => ({ problem: { reason: "MalformedMessage", message } }))
          .catch(() => {});
    } else if (delivery.isOwn) {
      verdict = await handlerOf(worker)(delivery.ref, delivery.trace);
    }
    response.status(verdict === "ack" ? 204 : 503).end();
  });
}
