import { setImmediate as nextTurn } from "node:timers/promises";

/** Node takes up a tick that a promise's callback has asked for only once no such callback is left. */
const promisesSettled = () => new Promise((resolve) => process.nextTick(resolve));

/** Virtual time and seeded chance. Everything that happens in a schedule is an action in this queue. */
export class Scheduler {
  now = Date.UTC(2026, 0, 1);
  faults = true;
  /** Messages are lost and repeated, also while nothing else goes wrong. */
  losesMessages = false;
  /** A story may set this to make some writes slow: it gets the process and the write, and returns milliseconds. */
  delayOf = undefined;
  /** A scenario may set this to put clocks off: it gets a process, and returns milliseconds. */
  clockErrorOf = undefined;
  trace = undefined;
  queue = [];
  ids = 0;
  inFlight = 0;

  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1) ^ 0x5bd1e995;
  }

  /** A Weyl sequence through MurmurHash3's finaliser. */
  random() {
    this.state = (this.state + 0x9e3779b9) | 0;
    const half = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    const mixed = Math.imul(half ^ (half >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  }

  upTo(most) {
    return Math.floor(this.random() * most);
  }

  pick(options) {
    return options[this.upTo(options.length)];
  }

  note(text) {
    this.trace?.push(`${new Date(this.now).toISOString().slice(14, 23)} ${text}`);
  }

  after(ms, action) {
    const entry = { at: this.now + Math.round(ms), action };
    this.queue.splice(this.queue.findLastIndex(({ at }) => at > entry.at) + 1, 0, entry);
    return () => this.queue.includes(entry) && this.queue.splice(this.queue.indexOf(entry), 1);
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Runs one action at a time, with all the promises that it settles, and calls `check` after each. */
  async runUntil(isDone, check) {
    await nextTurn();
    while (!isDone()) {
      const { at, action } = this.queue.pop();
      this.now = Math.max(this.now, at);
      action();
      await promisesSettled();
      check();
    }
  }
}

const FAULTS = ["crash before", "crash after", "freeze before", "freeze after", "fail before", "fail after"];

/** One function instance or forwarder. Once it has crashed, none of its timers or effects ever resumes it. */
export class Process {
  alive = true;

  constructor(scheduler, name, faultRate, onCrash) {
    Object.assign(this, { scheduler, name, faultRate, onCrash });
    const startedAt = scheduler.now;
    this.clockError = scheduler.clockErrorOf?.(this) ?? 0;
    this.clock = {
      now: () => scheduler.now + (scheduler.clockErrorOf ? this.clockError : 0),
      monotonic: () => scheduler.now - startedAt,
      after: (ms, action) => scheduler.after(ms, () => this.alive && action()),
      random: () => scheduler.random(),
      uniqueId: () => `id-${scheduler.ids++}`,
    };
  }

  /** Does `perform` after some latency. A fault may strike before or after it, and writes are struck more often. */
  effect(label, isWrite, perform, failure = () => new Error("injected fault")) {
    const { scheduler } = this;
    const fault =
      scheduler.faults && scheduler.random() < this.faultRate * (isWrite ? 4 : 1) ? scheduler.pick(FAULTS) : "";
    if (scheduler.clockErrorOf && scheduler.random() < 0.02) this.clockError = scheduler.clockErrorOf(this);
    const freeze = () => 200 + scheduler.upTo(12_000);
    const latency = () => (isWrite && scheduler.delayOf?.(this, label())) || 1 + scheduler.upTo(30);
    return new Promise((resolve, reject) => {
      scheduler.inFlight++;
      scheduler.after(fault === "freeze before" ? freeze() : latency(), () => {
        let settle = () => reject(failure());
        if (fault !== "crash before" && fault !== "fail before") {
          const result = (async () => perform())();
          if (fault !== "fail after") settle = () => result.then(resolve, reject);
          result.catch(() => {});
        }
        if (scheduler.trace && (isWrite || fault)) scheduler.note(`${this.name}: ${label()} ${fault && `[${fault}]`}`);
        if (fault.startsWith("crash") && this.alive) {
          this.alive = false;
          this.onCrash();
        }
        const finish = () => {
          scheduler.inFlight--;
          if (this.alive) settle();
        };
        if (fault === "freeze after") scheduler.after(freeze(), finish);
        else finish();
      });
    });
  }
}
