import { type ChildProcess, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

/** A child that cannot outlive this process, even if this process is killed outright. */
export class Daemon {
  readonly child: ChildProcess;
  readonly exited: Promise<number | null>;
  output = "";
  private running = true;

  constructor(
    private readonly program: string,
    args: string[],
    options: { env?: NodeJS.ProcessEnv; cwd?: string; uid?: number; gid?: number; keepBytes?: number } = {},
  ) {
    const { keepBytes = 20_000, cwd, uid, gid } = options;
    // Detached, so that Ctrl-C reaches only us and we choose the order in which things stop.
    this.child = spawn(program, args, {
      ...{ cwd, uid, gid },
      env: { ...process.env, ...options.env },
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    });
    const keep = (chunk: unknown): void => {
      this.output += String(chunk);
      if (this.output.length > keepBytes * 2) this.output = this.output.slice(-keepBytes);
    };
    this.child.stdout?.on("data", keep);
    this.child.stderr?.on("data", keep);
    this.child.on("error", keep);
    // Its `read` returns when our end of the pipe closes, which the kernel sees to however we end.
    const watchdog = this.child.pid
      ? spawn("/bin/sh", ["-c", `read _; kill -9 ${this.child.pid}`], {
          detached: true,
          stdio: ["pipe", "ignore", "ignore"],
        })
      : undefined;
    this.exited = new Promise((resolve) =>
      this.child.on("close", (code) => {
        this.running = false;
        if (watchdog?.kill("SIGKILL")) watchdog.on("exit", () => resolve(code));
        else resolve(code);
      }),
    );
  }

  /** Waits until `isReady`, and fails at once, with the program's last words, if it exits first. */
  async ready(isReady: () => Promise<unknown> | unknown): Promise<void> {
    await waitFor(`${basename(this.program)} to start`, async () => {
      if (!this.running) throw new Error(`${basename(this.program)} exited:\n${this.output.slice(-2000)}`);
      return Promise.resolve()
        .then(isReady)
        .catch(() => false);
    });
  }

  stop(signal: NodeJS.Signals = "SIGKILL"): Promise<number | null> {
    this.child.kill(signal);
    return this.exited;
  }
}

export async function waitFor<T>(
  what: string,
  probe: () => Promise<T> | T,
  timeoutMs = 90_000,
): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(50)) {
    const result = await probe();
    if (result) return result;
  }
  throw new Error(`gave up waiting for ${what} after ${timeoutMs / 1000} s`);
}

/**
 * A free loopback port below the ephemeral range, where an outgoing connection could take it before it is used. This
 * process keeps the UDP port of the same number, so that no other caller gets it while its server is starting or stopped.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 22_000);
    const reservation = createSocket("udp4").unref();
    try {
      await once(reservation.bind(port, "127.0.0.1"), "listening");
      const server = createServer().listen(port, "127.0.0.1");
      await once(server, "listening");
      await once(server.close(), "close");
      return port;
    } catch (error) {
      reservation.close();
      if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    }
  }
}
