import { randomUUID } from "node:crypto";
import * as z from "zod";
import { lazily } from "../base/coalesce.ts";
import { messageOf } from "../base/errors.ts";
import { parse } from "../base/schema.ts";
import { SteadyTime } from "../ledger/steady-time.ts";
import type { Collection, Key, Read, Scan, Store, Stored, Time, Write } from "../ledger/store.ts";
import type { PostgresConfig } from "./config.ts";
import { Connection } from "./connection.ts";
import * as sql from "./sql.ts";

const answer = z.object({
  location: z.string().nullable(),
  startedAt: z.string(),
  now: z.number(),
  steady: z.number().nullable(),
  documents: z.array(z.object({ key: z.string(), version: z.string(), body: z.string() })),
});
type Answer = z.infer<typeof answer>;

/** What the store found at its first call. It works only for as long as the database stays that one. */
interface Opened {
  location: string;
  startedAt: string;
  steady: SteadyTime;
}

const RESTORING = `its table ${sql.TABLE} is gone or empty. Finish the restore, or drop any such table and start a new ledger with "ipledger import"`;

/** By SQLSTATE: what to add to the server's own message. */
const ADVICE: Record<string, string> = {
  "42P01": RESTORING,
  "42501": "make ipledger's user the owner of the database",
  "55000": "this server is a standby, and the URL must lead to the primary",
};
const serverError = z.object({ code: z.string() });

const keyOf = ({ collection, id }: Key): string => `${collection}/${id}`;

/** The ledger in one table of a PostgreSQL database, which it creates at its first call. */
export class PostgresStore implements Store {
  isOutdated = false;
  private readonly connection: Connection;
  private opened?: Opened;
  private latest?: Pick<Answer, "now" | "steady">;

  constructor(config: PostgresConfig) {
    this.connection = new Connection(config);
  }

  get location(): string {
    return this.opened?.location ?? "";
  }

  async hasTable(): Promise<boolean> {
    return parse(z.object({ hasTable: z.boolean() }), (await this.run(sql.HAS_TABLE))[0]).hasTable;
  }

  async get(keys: readonly Key[]): Promise<(Stored | undefined)[]> {
    const found = new Map((await this.ask(() => sql.get(keys.map(keyOf)))).map((each) => [each.key, each]));
    return keys.map((key) => {
      const row = found.get(keyOf(key));
      return row && { id: key.id, body: row.body, version: row.version };
    });
  }

  async scan(collection: Collection, { tags, after = "", limit }: Scan): Promise<Stored[]> {
    const within = (id: string): string => keyOf({ collection, id });
    // In ASCII, "0" follows "/".
    const rows = await this.ask(() => sql.scan(within(after), `${collection}0`, limit, tags?.map(within)));
    return rows.map(({ key, ...row }) => ({ id: key.slice(collection.length + 1), ...row }));
  }

  async commit(writes: readonly Write[], reads: readonly Read[] = []): Promise<string[] | "conflict"> {
    const version = randomUUID();
    const landed = await this.ask((opened) => {
      const { now = 0, steady: stored } = this.latest ?? {};
      const steady = opened.steady.advance(stored ?? undefined, now);
      const written = writes.map(
        ({ collection, id, body, expected, tags, expiresAt }): sql.Row => ({
          ...{
            key: keyOf({ collection, id }),
            expected,
            body,
            tags: tags.map((tag) => keyOf({ collection, id: tag })),
          },
          // What is written while the server's clock is behind would otherwise expire as soon as that is right again.
          expiresAt: expiresAt && expiresAt + Math.max(0, steady - now),
        }),
      );
      const rows = [...written, ...reads.map((read) => ({ key: keyOf(read), expected: read.expected }))];
      return sql.commit({ ...opened, rows, version, steady });
    });
    return landed.length > 0 ? writes.map(() => version) : "conflict";
  }

  time(own: number): Time {
    const { opened, latest } = this;
    if (!opened || !latest) return { now: own, reached: 0 };
    return { now: latest.now, reached: opened.steady.read(latest.steady ?? undefined, latest.now) };
  }

  fault(): string | undefined {
    return this.isOutdated
      ? "PostgreSQL has restarted, failed over or been restored since this process connected"
      : undefined;
  }

  close(): Promise<void> {
    return this.connection.close();
  }

  /** Only this first call creates the table, since a table that goes later is being restored. */
  private readonly open = lazily(async (): Promise<Opened> => {
    if (!(await this.hasTable())) await this.run(sql.CREATE_TABLE);
    const { location, startedAt, now, steady } = await this.answerTo(sql.get([]));
    this.opened = { location, startedAt, steady: new SteadyTime(steady ?? now) };
    this.latest = { now, steady };
    return this.opened;
  });

  private async ask(statements: (opened: Opened) => string): Promise<Answer["documents"]> {
    const opened = await this.open();
    const { location, startedAt, now, steady, documents } = await this.answerTo(statements(opened));
    this.isOutdated ||= location !== opened.location || startedAt !== opened.startedAt;
    if (this.isOutdated) throw new Error(this.fault());
    this.latest = { now, steady };
    return documents;
  }

  private async answerTo(statements: string): Promise<Answer & { location: string }> {
    if (this.isOutdated) throw new Error(this.fault());
    const { location, ...rest } = parse(answer, (await this.run(statements))[0]);
    if (location === null) throw new Error(`PostgreSQL: ${RESTORING}`);
    return { location, ...rest };
  }

  private run(statements: string): Promise<unknown[]> {
    return this.connection.run(statements).catch((error: unknown) => {
      const advice = ADVICE[serverError.safeParse(error).data?.code ?? ""];
      throw new Error(`PostgreSQL: ${messageOf(error)}${advice ? `: ${advice}` : ""}`);
    });
  }
}
