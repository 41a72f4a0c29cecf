interface Party {
  used: number;
  waiting: (() => void)[];
}

/**
 * Limits how many jobs run at once, fairly. A party may take a slot only while more are free than it has already. So one
 * party alone gets half of them, and a party whose jobs hang always leaves some for the next.
 */
export class Slots {
  private readonly parties = new Map<string, Party>();

  constructor(private free: number) {}

  async run<T>(name: string, job: () => Promise<T>): Promise<T> {
    const party = this.parties.get(name) ?? { used: 0, waiting: [] };
    this.parties.set(name, party);
    if (party.waiting.length === 0 && party.used < this.free) this.take(party);
    else await new Promise<void>((start) => party.waiting.push(start));
    try {
      return await job();
    } finally {
      party.used--;
      this.free++;
      // Among equals, the party that has just had its turn now comes last.
      this.parties.delete(name);
      if (party.used + party.waiting.length > 0) this.parties.set(name, party);
      this.startWaiting();
    }
  }

  private take(party: Party): void {
    party.used++;
    this.free--;
  }

  private startWaiting(): void {
    for (;;) {
      let next: Party | undefined;
      for (const party of this.parties.values())
        if (party.waiting.length > 0 && party.used < (next?.used ?? this.free)) next = party;
      if (!next) return;
      this.take(next);
      next.waiting.shift()?.();
    }
  }
}
