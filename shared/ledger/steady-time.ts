/**
 * The time by which a ledger forgets. It follows a machine's clock, but never goes back, and gains at most two seconds in
 * one. So it makes up for a time in which nothing ran, and a jump of the clock deletes nothing.
 */
export class SteadyTime {
  private monotonic = performance.now();

  constructor(private time: number) {}

  /** `stored` is what any process has last stored, and `now` is by the clock that it follows. */
  read(stored: number | undefined, now: number): number {
    const most = this.time + 2 * (performance.now() - this.monotonic);
    return Math.max(stored ?? this.time, Math.min(now, Math.floor(most)));
  }

  /** The same as `read`, for a commit that stores the result. */
  advance(stored: number | undefined, now: number): number {
    [this.time, this.monotonic] = [this.read(stored, now), performance.now()];
    return this.time;
  }
}
