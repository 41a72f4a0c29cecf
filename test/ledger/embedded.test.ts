/** Several real processes on one embedded ledger. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { expect, it, onTestFinished } from "vitest";
import { EmbeddedStore } from "../../shared/ledger/embedded-store.ts";
import { scratch } from "../support/scratch.ts";

/** Runs `script` with `open`, and with `isAsked`, which is true until the test calls `finish`. */
async function start(folder, script) {
  const program = `
    import { setImmediate } from "node:timers/promises";
    import { EmbeddedStore } from "./shared/ledger/embedded-store.ts";
    const open = () => new EmbeddedStore(process.argv[1]);
    const write = (id, expected) => ({ collection: "owners", id, body: "", tags: [], expected });
    const isAsked = () => setImmediate().then(() => process.connected);
    process.send("started");
    ${script}`;
  const args = ["--import=tsx", "--input-type=module", "-e", program, folder];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
  onTestFinished(() => child.kill("SIGKILL"));
  const exited = once(child, "exit").then(([code]) => code);
  await once(child, "message");
  const finish = () => {
    if (child.connected) child.disconnect();
    return exited;
  };
  return { child, exited, finish };
}

it("loses no commit to a process that opens the ledger meanwhile", async () => {
  const folder = scratch();
  const writer = await start(
    folder,
    `const store = open();
    for (let version, count = 0; await isAsked(); count++) {
      const versions = await store.commit([write("a", version)]);
      if (versions === "conflict") throw new Error("commit " + count + " was undone");
      [version] = versions;
    }`,
  );
  const opener = await start(folder, "while (await isAsked()) await open().close();");
  // The race lasts microseconds. A busy machine stretches it by suspending the opener, and so does this loop.
  for (let round = 0; round < 800 && writer.child.exitCode === null; round++) {
    for (const signal of ["SIGSTOP", "SIGCONT"]) {
      opener.child.kill(signal);
      await setTimeout(3);
    }
  }
  expect([await opener.finish(), await writer.finish()]).toEqual([0, 0]);
});

it("opens the ledger while its only other process closes it", async () => {
  const folder = scratch();
  const first = await start(folder, "while (await isAsked()) await open().close();");
  const second = await start(folder, "for (let i = 0; i < 500; i++) await open().close();");
  expect([await second.finish(), await first.finish()]).toEqual([0, 0]);
});

it("refuses a commit that still waits when the ledger is closed, and says why", async () => {
  const folder = scratch();
  const store = new EmbeddedStore(folder);
  const key = { collection: "owners", id: "a" };
  const waiting = store.commit([{ ...key, body: "", tags: [] }]);
  await store.close();
  await expect(waiting).rejects.toThrow(/data.mdb: this process has closed it$/);
  const reopened = new EmbeddedStore(folder);
  onTestFinished(() => reopened.close());
  expect(await reopened.get([key])).toEqual([undefined]);
});

it("lets a process exit in the middle of a commit", async () => {
  const { exited } = await start(
    scratch(),
    `void open().commit([write("a")]);
    await setImmediate();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
    process.exit(0);`,
  );
  expect(await exited).toBe(0);
});

it("goes on after a process was killed in the middle of a commit, of which nothing lands", async () => {
  const folder = scratch();
  const survivor = await start(
    folder,
    `const store = open();
    while (await isAsked());
    process.exit((await store.commit([write("a")])) === "conflict" ? 1 : 0);`,
  );
  const killed = await start(
    folder,
    `await open().commit([write("a"), { ...write("b"), tags: { [Symbol.iterator]: () => process.kill(process.pid, "SIGKILL") } }]);`,
  );
  expect([await killed.exited, await survivor.finish()]).toEqual([null, 0]);
});
