/** A real NetBox on loopback, with its PostgreSQL and Redis. */
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { POSTGRES, TestPostgres } from "./postgres.ts";
import { scratch } from "./scratch.ts";
import { INSTALL_TOOLS, toolPath } from "./tools.ts";

const run = promisify(execFile);

export const HAS_NETBOX = Boolean(POSTGRES && toolPath("netbox") && existsSync(toolPath("netbox", "bin", "gunicorn")));
export const INSTALL_NETBOX = `install PostgreSQL, ${INSTALL_TOOLS}`;

export class TestNetBox {
  daemons = [];

  async start() {
    this.database = await new TestPostgres().create();
    const [{ port }, redis] = [this.database, await freePort()];
    this.url = `http://127.0.0.1:${await freePort()}`;
    const cache = ["--bind", "127.0.0.1", "--port", `${redis}`, "--save", ""];
    this.daemons.push(new Daemon(toolPath("netbox", "bin", "redis-server"), cache));
    const [root, secret] = [scratch(), randomBytes(32).toString("hex")];
    mkdirSync(join(root, "conf"));
    const settings = [
      'ALLOWED_HOSTS = ["127.0.0.1"]',
      `DATABASES = {"default": {"NAME": "postgres", "USER": "admin", "HOST": "127.0.0.1", "PORT": ${port}, "CONN_MAX_AGE": 300}}`,
      `REDIS = {name: {"HOST": "127.0.0.1", "PORT": ${redis}, "DATABASE": i} for i, name in enumerate(["tasks", "caching"])}`,
      `SECRET_KEY = "${secret}"`,
      `API_TOKEN_PEPPERS = {1: "${secret}"}`,
      // This stops its calls home.
      "ISOLATED_DEPLOYMENT = True",
    ];
    writeFileSync(join(root, "conf", "configuration.py"), settings.join("\n"));
    this.env = { ...process.env, NETBOX_ROOT: root, DJANGO_SETTINGS_MODULE: "netbox.settings" };
    const setup = join(import.meta.dirname, "netbox-setup.py");
    const { stdout } = await run(toolPath("netbox", "bin", "python"), [setup], { env: this.env });
    this.tokens = JSON.parse(stdout.trim().split("\n").at(-1));
    await this.serve();
    for (const name of ["ipledger", "ipledger-pool"]) await this.call("POST", "extras/tags/", { name, slug: name });
    return this;
  }

  /** Also after `goDown`, on the same data and port. */
  async serve() {
    const args = ["netbox.wsgi", "--bind", new URL(this.url).host, "--threads", "4", "--no-control-socket"];
    const log = ["--access-logfile", "-", "--access-logformat", "%(r)s", "--timeout", "300"];
    this.web = new Daemon(toolPath("netbox", "bin", "gunicorn"), [...args, ...log], { env: this.env, keepBytes: 1e7 });
    await this.web.ready(() => this.call("GET", "ipam/vrfs/"));
  }

  goDown() {
    return this.web?.stop("SIGINT");
  }

  async stop() {
    await Promise.all([this.goDown(), ...this.daemons.map((daemon) => daemon.stop())]);
    await this.database?.stop();
  }

  sql(statement) {
    return this.database.sql(statement);
  }

  /** As NetBox's administrator. */
  async call(method, path, body) {
    const response = await fetch(`${this.url}/api/${path}`, {
      method,
      // The server may close an idle connection just as it is reused, and fetch would not send the request again.
      headers: {
        authorization: `Bearer ${this.tokens.admin.text}`,
        "content-type": "application/json",
        connection: "close",
      },
      body: body && JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text.slice(0, 500)}`);
    return text ? JSON.parse(text) : undefined;
  }

  /** Inserts `count` addresses, every second one from `first` on. Through the API, each would take 30 ms. */
  fill(first, count) {
    return this.sql(`insert into ipam_ipaddress (address, status, description, comments, dns_name, custom_field_data)
      select '${first}'::inet + 2 * n, 'active', 'host ' || n, '', '', '{}' from generate_series(0, ${count - 1}) n`);
  }

  reset() {
    return this.sql(
      "delete from extras_taggeditem; delete from ipam_ipaddress; delete from ipam_iprange; delete from ipam_prefix",
    );
  }

  /** A counter that rises with every change that is made through NetBox. */
  async changes() {
    return Number(await this.sql("select count(*) from core_objectchange"));
  }
}
