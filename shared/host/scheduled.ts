/** The deployed function `netbox`. Cloud Scheduler calls `/spaces/NAME/` for each space that has a NetBox. */

import * as z from "zod";
import { quote } from "../base/text.ts";
import { NETBOX } from "../ledger/index.ts";
import { syncAndLog } from "../netbox/report.ts";
import type { Outline } from "./config.ts";
import { deployedParts } from "./deployed.ts";
import { serveHttp } from "./framework.ts";

/** Inside the function's timeout, and over before the next call. A sync that is cut short goes on with that call. */
const DEADLINE_MS = 270_000;

export function serveNetBox(functions: readonly Outline[]): void {
  const { config, ledger, log } = deployedParts(functions.map((each) => ({ ...each, config: z.unknown() })));
  serveHttp(async (request, response) => {
    const entry = config.netbox.find(({ space }) => `/spaces/${space}` === request.path.replace(/\/$/, ""));
    if (!entry) {
      const message = `path: ${quote(request.path)} is not /spaces/NAME for a space that has a NetBox`;
      log.write("error", message, { function: NETBOX, outcome: "failed", reason: "MalformedMessage" });
      return void response.status(404).end();
    }
    const hasEnded = await syncAndLog(entry, ledger, log, AbortSignal.timeout(DEADLINE_MS));
    response.status(hasEnded ? 204 : 503).end();
  });
}
