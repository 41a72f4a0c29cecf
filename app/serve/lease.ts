/**
 * Decides which of several replicas does the work. This only saves repeated work: commits are conditional, so it does no
 * harm when two replicas work at once, and they do whenever there is doubt.
 *
 * A replica works from its start, and takes the lease once it has shown that it can serve. The one that held the lease then
 * stands by, and keeps asking the holder whether it can still serve. So a lone replica writes the lease only once.
 */

import type { Clock } from "../../shared/base/clock.ts";
import type { LeaseReport, Report } from "../../shared/ledger/index.ts";

/** How often each replica looks at the lease. */
export const TURN_MS = 2000;
/** Three turns. With the turn before the question, a standby begins to work within 8 s of the holder's death. */
const PATIENCE_MS = 2.75 * TURN_MS;

export type Role = "candidate" | "holder" | "standby";

export class Lease {
  role: Role = "candidate";
  private readonly id: string;
  private open?: { question: string; since: number };

  constructor(
    private readonly report: Report<LeaseReport>,
    private readonly clock: Clock,
  ) {
    this.id = clock.uniqueId();
  }

  async takeTurn(canServe: boolean): Promise<void> {
    let next = this.role;
    await this.report.edit((lease = {}) => {
      const [role, write] = this.role === "standby" ? this.asStandby(lease) : this.atWork(lease, canServe);
      next = role;
      return write;
    });
    this.role = next;
  }

  /** Lets a standby begin at its next turn. */
  async giveUp(): Promise<void> {
    if (this.role === "holder") await this.report.edit((lease) => (lease?.holder === this.id ? {} : undefined));
  }

  private atWork({ holder, question }: LeaseReport, canServe: boolean): [Role, LeaseReport?] {
    if (this.role === "holder" && holder && holder !== this.id) return ["standby"];
    return canServe && (holder !== this.id || question) ? ["holder", { holder: this.id }] : [this.role];
  }

  /** The wait is measured by this process alone, so no two clocks are compared. */
  private asStandby({ holder, question }: LeaseReport): [Role, LeaseReport?] {
    const now = this.clock.monotonic();
    if (!question || question !== this.open?.question)
      this.open = { question: question ?? this.clock.uniqueId(), since: now };
    if (!holder || now - this.open.since >= PATIENCE_MS) return ["candidate"];
    return question ? ["standby"] : ["standby", { holder, question: this.open.question }];
  }
}
