/**
 * Connections to the database. Each call is one message to the server, and so one transaction that never waits for this
 * process. That is why it works through PgBouncer in transaction mode, and why a process that dies leaves no lock.
 */

import type { ConnectionOptions } from "node:tls";
import pg from "pg";
import { InputError } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { suggestion } from "../base/schema.ts";
import { quote } from "../base/text.ts";
import { secureContextFor } from "../kube/trust.ts";
import { type PostgresConfig, urlOf } from "./config.ts";

/** The server ends a call by itself before the ledger's deadline of 10 s has passed. */
const PREAMBLE = "set transaction isolation level read committed; set local statement_timeout = '3s';";
const CONNECT_MS = 4000;
/** For a server that has gone silent. The connection is then closed. */
const ANSWER_MS = 8000;
/** The ledger has two reads under way at most, and commits take turns in the server. */
const MOST_CONNECTIONS = 5;
/** After a failover the address may lead to a new primary while the old one still answers. */
const CONNECTION_SECONDS = 60;

const SSL_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"];

/** Unlike libpq, this verifies the server in every mode that asks for TLS, unless the mode says not to. */
function takeTls({ searchParams }: URL): ConnectionOptions | false {
  const take = (name: string): string | undefined => {
    const value = searchParams.get(name) || process.env[`PG${name.toUpperCase()}`];
    searchParams.delete(name);
    return value || undefined;
  };
  const [ca, cert, key] = ["sslrootcert", "sslcert", "sslkey"].map(take);
  const isAsked = !["false", "0", undefined].includes(take("ssl")) || Boolean(ca ?? cert);
  const mode = take("sslmode") ?? (isAsked ? "require" : "disable");
  if (!SSL_MODES.includes(mode))
    throw new InputError(`sslmode: there is no ${quote(mode)}${suggestion(mode, SSL_MODES)}`);
  if (mode === "disable") return false;
  const read = (file: string | undefined): string | undefined =>
    file && file !== "system" ? readText(file) : undefined;
  return {
    secureContext: secureContextFor({ ca: read(ca), cert: read(cert), key: read(key) }),
    rejectUnauthorized: mode !== "no-verify",
    ...(mode === "verify-ca" && { checkServerIdentity: () => undefined }),
  };
}

export class Connection {
  private pool?: pg.Pool;

  constructor(private readonly config: PostgresConfig) {}

  /** Runs statements in one transaction, and returns the rows of the last. */
  async run(statements: string): Promise<unknown[]> {
    this.pool ??= this.open();
    const { pool } = this;
    try {
      return [await pool.query(`${PREAMBLE} ${statements}`)].flat().at(-1)?.rows ?? [];
    } catch (error) {
      // The next call reads the URL and the certificates again, since they may have been rotated.
      if (this.pool === pool) void this.close();
      // Where a host has several addresses, Node's own error has no message.
      throw error instanceof AggregateError ? error.errors[0] : error;
    }
  }

  async close(): Promise<void> {
    const { pool } = this;
    this.pool = undefined;
    await pool?.end();
  }

  private open(): pg.Pool {
    const url = urlOf(this.config);
    const ssl = takeTls(url);
    const pool = new pg.Pool({
      ...{ connectionString: url.href, ssl, fallback_application_name: "ipledger" },
      ...{ connectionTimeoutMillis: CONNECT_MS, query_timeout: ANSWER_MS },
      ...{ max: MOST_CONNECTIONS, maxLifetimeSeconds: CONNECTION_SECONDS },
    });
    // An idle connection that breaks is dropped by the pool, and the next call reports whatever is wrong.
    return pool.on("error", () => {});
  }
}
