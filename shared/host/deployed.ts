/** What every deployed function starts from. */

import { gunzipSync } from "node:zlib";
import { InputError } from "../base/errors.ts";
import type { Log } from "../controller/log.ts";
import { FirestoreStore } from "../ledger/firestore-store.ts";
import type { Ledger } from "../ledger/index.ts";
import { ledgerOver } from "./assemble.ts";
import type { Config, Registry } from "./config.ts";
import { parseConfig } from "./config.ts";
import { createLog } from "./log-sinks.ts";

export function deployedParts(registry: Registry): { config: Config; ledger: Ledger; log: Log } {
  const config = configFromEnvironment(registry);
  if (!config.ledger.firestore) throw new InputError("IPLEDGER_CONFIG: ledger.firestore: a deployed function needs it");
  const { project, database } = config.ledger.firestore;
  const ledger = ledgerOver(new FirestoreStore(project, database), config);
  return { config, ledger, log: createLog(() => config.logLevel, project) };
}

function configFromEnvironment(registry: Registry): Config {
  const { IPLEDGER_CONFIG: plain, IPLEDGER_CONFIG_GZIP: compressed } = process.env;
  const source = compressed ? gunzipSync(Buffer.from(compressed, "base64")).toString() : plain;
  if (!source) throw new InputError("IPLEDGER_CONFIG is not set: it holds the config, as YAML or JSON");
  return parseConfig(source, registry, "IPLEDGER_CONFIG", process.cwd());
}
