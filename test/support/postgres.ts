/** A real PostgreSQL on loopback, and PgBouncer in front of it. */
import { execFile, execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { chownSync, existsSync, mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { findProgram } from "../../testkit/servers.ts";

const DEBIAN = "/usr/lib/postgresql";
export const POSTGRES =
  findProgram("postgres", existsSync(DEBIAN) ? readdirSync(DEBIAN).map((each) => join(DEBIAN, each, "bin")) : []) ??
  findProgram("postgres");
export const PGBOUNCER = findProgram("pgbouncer") ?? findProgram("pgbouncer", ["/usr/sbin"]);

/** Neither program runs as root, so root hands them to the user "nobody". */
const AS_USER = process.getuid() === 0 ? { uid: 65_534, gid: 65_534 } : {};
/** It needs percent-encoding, and is easy to find in any output. */
export const PASSWORD = "hunter2/@:#";

/** Not in the scratch folder, which only its owner may enter. */
function ownFolder() {
  const folder = mkdtempSync(join(tmpdir(), "ipledger-postgres-"));
  if (AS_USER.uid) chownSync(folder, AS_USER.uid, AS_USER.gid);
  return folder;
}

const urlAt = (port, database) => `postgres://ipledger:${encodeURIComponent(PASSWORD)}@127.0.0.1:${port}/${database}`;

/**
 * The config of a ledger in a new database, whose owner is no superuser. A database from the server's template sorts by
 * the rules of English, and isolates more than the default does, as an administrator may have set it to.
 */
export function newDatabase(port, via = port) {
  const name = `db_${randomUUID().slice(0, 8)}`;
  const statements = [
    `create database ${name} owner ipledger strategy file_copy`,
    `alter database ${name} set default_transaction_isolation = 'repeatable read'`,
  ];
  const connect = ["-h", "127.0.0.1", "-p", `${port}`, "-U", "admin", "-d", "postgres"];
  execFileSync(join(dirname(POSTGRES), "psql"), [...connect, ...statements.flatMap((each) => ["-c", each])]);
  return { postgres: { url: urlAt(via, name) } };
}

/** Its superuser is `admin`, who needs no password. */
export class TestPostgres {
  data = ownFolder();

  /** Runs one of PostgreSQL's own programs. */
  async tool(name, ...args) {
    const env = { ...process.env, PGHOST: "127.0.0.1", PGPORT: this.port, PGUSER: "admin", PGSSLMODE: "disable" };
    const options = { cwd: this.data, env, ...AS_USER };
    return (await promisify(execFile)(join(dirname(POSTGRES), name), args, options)).stdout.trim();
  }

  sql(statement, database = "postgres") {
    return this.tool("psql", "-d", database, "-Atc", statement);
  }

  async create(...settings) {
    const locale = ["-E", "UTF8", "--no-locale", "--locale-provider=icu", "--icu-locale=en"];
    await this.tool("initdb", "-D", this.data, "-U", "admin", ...locale, "-A", "trust", "--no-sync");
    const rules = ["host all,replication admin 127.0.0.1/32 trust", "host all all 127.0.0.1/32 scram-sha-256"];
    writeFileSync(join(this.data, "pg_hba.conf"), rules.join("\n"));
    await this.start(await freePort(), ...settings);
    await this.sql(`create role ipledger login password '${PASSWORD}'`);
    return this;
  }

  /** Also after `crash`, on the same data. */
  async start(port = this.port, ...settings) {
    const args = ["-D", this.data, "-h", "127.0.0.1", "-p", `${port}`, "-k", "", "-F"];
    this.port = port;
    this.daemon = new Daemon(POSTGRES, [...args, ...settings.flatMap((each) => ["-c", each])], {
      cwd: this.data,
      ...AS_USER,
    });
    await this.daemon.ready(() => /ready to accept (read-only )?connections/.test(this.daemon.output));
  }

  /** A standby that has all that is committed now, and is not started. */
  async copy() {
    const standby = new TestPostgres();
    await this.tool("pg_basebackup", "-D", standby.data, "-R", "--checkpoint=fast", "--no-sync");
    return standby;
  }

  /** It ends at once, with no checkpoint. */
  crash() {
    return this.daemon?.stop("SIGQUIT");
  }

  async stop() {
    await this.crash();
    await rm(this.data, { recursive: true, force: true });
  }
}

/** In transaction mode, with fewer connections to the server than ipledger opens to it. */
export async function startPgBouncer(serverPort) {
  const [folder, port] = [ownFolder(), await freePort()];
  writeFileSync(join(folder, "users"), `"ipledger" "${PASSWORD}"\n`);
  const settings = [
    ...["[databases]", `* = host=127.0.0.1 port=${serverPort}`, "[pgbouncer]"],
    ...["listen_addr = 127.0.0.1", `listen_port = ${port}`, "unix_socket_dir ="],
    ...["auth_type = scram-sha-256", "auth_file = users", "pool_mode = transaction", "default_pool_size = 2"],
    "server_login_retry = 1",
  ];
  writeFileSync(join(folder, "pgbouncer.ini"), `${settings.join("\n")}\n`);
  const daemon = new Daemon(PGBOUNCER, ["pgbouncer.ini"], { cwd: folder, ...AS_USER });
  await daemon.ready(() => daemon.output.includes("process up"));
  return { port, stop: () => daemon.stop().then(() => rm(folder, { recursive: true })) };
}

/** The server that all test files share. */
export const newPostgres = (via) => newDatabase(process.env.IPLEDGER_TEST_POSTGRES, via);
