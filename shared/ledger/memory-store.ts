import type { Collection, Key, Read, Scan, Store, Stored, Time, Write } from "./store.ts";

/** A store in memory. Over a `base` it reads through to that and keeps every write to itself, for dry runs. */
export class MemoryStore implements Store {
  readonly written = new Map<string, Write & Stored>();
  private commits = 0;

  constructor(
    private readonly base?: Store,
    private readonly ownLocation: string = "memory",
  ) {}

  get location(): string {
    return this.base?.location ?? this.ownLocation;
  }

  async get(keys: readonly Key[]): Promise<(Stored | undefined)[]> {
    const beneath = await this.base?.get(keys);
    return keys.map(({ collection, id }, i) => {
      const own = this.written.get(`${collection}/${id}`);
      return own ? { id, body: own.body, version: own.version } : beneath?.[i];
    });
  }

  async scan(collection: Collection, scan: Scan): Promise<Stored[]> {
    const { tags, after = "", limit } = scan;
    const beneath = (await this.base?.scan(collection, { ...scan, limit: limit + this.written.size })) ?? [];
    const own = [...this.written.values()].filter(
      (each) =>
        each.collection === collection && each.id > after && (!tags || each.tags.some((tag) => tags.includes(tag))),
    );
    const all = [...beneath.filter(({ id }) => !this.written.has(`${collection}/${id}`)), ...own];
    return all
      .sort((a, b) => (a.id < b.id ? -1 : 1))
      .slice(0, limit)
      .map(({ id, body, version }) => ({ id, body, version }));
  }

  async commit(writes: readonly Write[], reads: readonly Read[] = []): Promise<string[] | "conflict"> {
    const all = [...writes, ...reads];
    const beneath = await this.base?.get(all);
    const versionOf = ({ collection, id }: Key, i: number): string | undefined =>
      (this.written.get(`${collection}/${id}`) ?? beneath?.[i])?.version;
    if (all.some((each, i) => versionOf(each, i) !== each.expected)) return "conflict";
    const version = `memory-${++this.commits}`;
    for (const write of writes) this.written.set(`${write.collection}/${write.id}`, { ...write, version });
    return writes.map(() => version);
  }

  time(own: number): Time {
    return this.base?.time(own) ?? { now: own, reached: own };
  }

  async close(): Promise<void> {}
}
