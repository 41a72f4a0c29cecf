/** What only the PostgreSQL store has. ledger.test.ts has the suite that it shares with the others. */
import { execFileSync } from "node:child_process";
import { chownSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { afterAll, afterEach, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { openStore } from "../../app/context.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { parseConfig } from "../../shared/host/config.ts";
import { freePort } from "../../testkit/processes.ts";
import { inProcess } from "../support/commands.ts";
import { describeWithPostgres } from "../support/needs.ts";
import { newDatabase, PASSWORD, TestPostgres } from "../support/postgres.ts";
import { writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const clusters = [{ name: "a", kubeconfig: "/absent", functions: { "claim-binding": {} } }];
const write = (id, expected, more) => ({ collection: "owners", id, body: id, expected, tags: [], ...more });
const ids = async (store) => (await store.scan("owners", { limit: 9 })).map(({ id }) => id);

it.each([
  [{}, "set either url or urlFile"],
  [{ url: "postgres://h/d", urlFile: "f" }, "set either url or urlFile"],
  [{ url: "mysql://u:hunter2@h/d" }, "must be a URL such as"],
  [{ url: "host=h password=hunter2" }, "must be a URL such as"],
  [{ url: "postgres://u:hunter2#x@h/d" }, "percent-encoded"],
  [{ url: "postgres://u:12/hunter2@h/d" }, "percent-encoded"],
  [{ url: "postgres://u:12?hunter2@h/d" }, "percent-encoded"],
  [{ url: "postgres://u:a@hunter2?b@h/d" }, "percent-encoded"],
  [{ urlFile: "postgres://u:hunter2@h/d" }, "a URL goes under url"],
  [{ url: "postgres://u:hunter2@h1:5432,h2:5432/d" }, "names several hosts"],
])("refuses ledger.postgres %j, and does not quote it", (postgres, cause) => {
  const load = () => parseConfig(JSON.stringify({ ledger: { postgres }, clusters }), FUNCTIONS, "f", "/");
  expect(load).toThrow(cause);
  expect(load).not.toThrow("hunter2");
});

describeWithPostgres("the PostgreSQL store", () => {
  const [the, tls] = [{}, ["ssl=on"]];
  const inData = (name) => join(the.server.data, name);
  beforeAll(async () => {
    the.server = await new TestPostgres().create();
    const request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=db -addext subjectAltName=IP:127.0.0.1";
    const files = ["-keyout", inData("server.key"), "-out", inData("server.crt")];
    execFileSync("openssl", [...request.split(" "), ...files], { stdio: "pipe" });
    const { uid, gid } = statSync(the.server.data);
    chownSync(inData("server.key"), uid, gid);
    await the.server.crash();
    await the.server.start(undefined, ...tls);
  });
  afterEach(() => void vi.unstubAllEnvs());
  afterAll(() => the.server.stop());

  const newUrl = () => newDatabase(the.server.port).postgres.url;
  const databaseOf = (url) => new URL(url).pathname.slice(1);
  async function open(url) {
    const store = await openStore({ ledger: { postgres: typeof url === "string" ? { url } : url } });
    onTestFinished(() => store.close());
    return store;
  }
  const locationOf = (url) => open(url).then((store) => ids(store).then(() => store.location));

  it("is one ledger however its URL is spelt, and takes what the URL lacks from the PG variables", async () => {
    const url = newUrl();
    const [location, other] = [await locationOf(url), await locationOf(newUrl())];
    const variables = { HOST: "127.0.0.1", PORT: the.server.port, USER: "ipledger", PASSWORD };
    for (const [name, value] of Object.entries(variables)) vi.stubEnv(`PG${name}`, `${value}`);
    await the.server.sql("vacuum (full, freeze) ipledger_documents", databaseOf(url));
    expect(await locationOf(`postgresql:///${databaseOf(url)}?application_name=x`)).toBe(location);
    expect(other).not.toBe(location);
  });

  it("makes its table once when several processes start together", async () => {
    const url = newUrl();
    expect(new Set(await Promise.all([url, url, url, url].map(locationOf))).size).toBe(1);
  });

  it("verifies the server in every mode that asks for TLS", async () => {
    const [url, root] = [newUrl(), inData("server.crt")];
    const outcome = (query, host = "127.0.0.1") =>
      locationOf(`${url.replace("127.0.0.1", host)}?${query}`).then(
        () => "connects",
        ({ message }) => message,
      );
    for (const query of [
      "ssl=true",
      ...["allow", "prefer", "require", "verify-ca", "verify-full"].map((mode) => `sslmode=${mode}`),
    ])
      expect(await outcome(query), query).toMatch(/self.signed certificate/);
    expect(await outcome(`sslmode=require&sslrootcert=${root}`, "localhost")).toMatch(/does not match certificate/);
    expect(await outcome(`sslmode=verify-ca&sslrootcert=${root}`, "localhost")).toBe("connects");
    expect(await outcome("sslmode=no-verify")).toBe("connects");
    expect(await outcome("sslmode=required")).toContain('did you mean "require"');
    vi.stubEnv("PGSSLMODE", "require");
    expect(await outcome("")).toMatch(/self.signed certificate/);
    vi.stubEnv("PGSSLROOTCERT", root);
    expect(await outcome("application_name=tls")).toBe("connects");
    const encrypted =
      "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'tls'";
    expect(await the.server.sql(encrypted)).toBe("t");
  });

  it("reads its URL again after a failure", async () => {
    const [url, urlFile] = [newUrl(), join(scratch(), "url")];
    writeFileSync(urlFile, url.replace("hunter2", "hunter1"));
    const store = await open({ urlFile });
    await expect(ids(store)).rejects.toThrow("password authentication failed");
    writeFileSync(urlFile, `${url}\r\n`);
    expect(await ids(store)).toEqual([]);
  });

  it("ends in the server a commit that cannot finish, and leaves no lock", async () => {
    const url = newUrl();
    const [store, blocker] = [await open(url), new pg.Client(url)];
    const [version] = await store.commit([write("a")]);
    await blocker.connect();
    await blocker.query("begin; select from ipledger_documents where key = 'owners/a' for update");
    await expect(store.commit([write("a", version), write("b")])).rejects.toThrow("statement timeout");
    await expect.poll(() => the.server.sql("select count(*) from pg_locks where locktype = 'advisory'")).toBe("0");
    await blocker.end();
    expect(await ids(store)).toEqual(["a"]);
    expect(await store.commit([write("a", version)])).not.toBe("conflict");
  });

  it("forgets nothing because the server's clock has jumped ahead", async () => {
    const [url, year] = [newUrl(), 365 * 86_400_000];
    await locationOf(url);
    // To the store, a ledger whose time is a year old is the same as a clock that has jumped by a year.
    await the.server.sql(
      `update ipledger_documents set body = body::bigint - ${year} where key = 'time'`,
      databaseOf(url),
    );
    const store = await open(url);
    await store.commit([write("a", undefined, { expiresAt: Date.now() - year / 2 })]);
    await store.commit([write("b")]);
    expect(await ids(store)).toEqual(["a", "b"]);
  });

  it.each([
    [
      "a dump is restored",
      true,
      async (database) => {
        await the.server.tool("pg_dump", "-Fc", "-f", "dump", database);
        await the.server.tool("pg_restore", "--clean", "-d", database, "dump");
      },
    ],
    [
      "a standby is promoted",
      true,
      async () => {
        const [standby, { port }] = [await the.server.copy(), the.server];
        await the.server.stop();
        the.server = standby;
        await standby.start(port, ...tls);
        await standby.sql("select pg_promote()");
      },
    ],
    ["the server restarts", false, () => the.server.crash().then(() => the.server.start(undefined, ...tls))],
  ])("commits nothing more once %s, even on a version that is still there", async (_, isCopy, happen) => {
    const url = newUrl();
    const store = await open(url);
    const [version] = await store.commit([write("a")]);
    await happen(databaseOf(url));
    await expect(store.commit([write("a", version), write("b")])).rejects.toThrow("failed over or been restored");
    const again = await open(url);
    expect([store.isOutdated, await ids(again), again.location !== store.location]).toEqual([true, ["a"], isCopy]);
  });

  it("refuses a standby, and does not make its table again while a restore is under way", async () => {
    const url = newUrl();
    const store = await open(url);
    await ids(store);
    const standby = await the.server.copy();
    onTestFinished(() => standby.stop());
    await standby.start(await freePort());
    await expect(locationOf(url.replace(the.server.port, standby.port))).rejects.toThrow("this server is a standby");
    for (const step of ["truncate", "drop table"]) {
      await the.server.sql(`${step} ipledger_documents`, databaseOf(url));
      await expect(store.commit([write("a")])).rejects.toThrow("Finish the restore");
    }
  });

  it("gets no table from a command that only looks, and no command shows its password", async () => {
    const url = newUrl();
    const run = (address, ...args) =>
      inProcess([...args, "-c", writeConfig({ ledger: { postgres: { url: address } }, clusters })]);
    const shown = [await run(url, "doctor"), await run(url, "status")];
    expect(shown).toMatchObject([
      {
        stdout: expect.stringContaining(`PostgreSQL 127.0.0.1:${the.server.port}/${databaseOf(url)}: will be created`),
      },
      { code: 1, stderr: expect.stringContaining("there is no ledger at PostgreSQL") },
    ]);
    expect(await the.server.sql("select count(*) from pg_stat_user_tables", databaseOf(url))).toBe("0");
    for (const [broken, cause] of [
      [url.replace("hunter2", "hunter22"), "password authentication failed"],
      [url.replace(the.server.port, await freePort()), "ECONNREFUSED"],
      [`${url}x`, "does not exist"],
      [url.replace(/db_\w+/, "postgres"), "make ipledger's user the owner"],
    ]) {
      shown.push(await run(broken, "freeze", "a", "--reason", "r"));
      if (shown.at(-1).stderr.includes("no ledger"))
        shown.push(await run(broken, "import", "test/release/ledger-v2.json"));
      expect(shown.at(-1)).toMatchObject({ code: 1, stderr: expect.stringContaining(cause) });
    }
    shown.push(await run(url, "import", "test/release/ledger-v2.json"), await run(url, "export"));
    expect(shown.at(-1).stdout).toContain('"owners"');
    expect(JSON.stringify(shown)).not.toContain("hunter2");
  });
});
