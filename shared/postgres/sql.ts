/** The table, and the statements on it. docs/ledger.md describes the rows. */

import { EXPIRED_PER_COMMIT } from "../ledger/store.ts";

export const TABLE = "ipledger_documents";

/** Commits take turns under this lock. Its number is "ipledger" in ASCII. */
const LOCK = "select pg_advisory_xact_lock(x'69706c6564676572'::bigint);";

/** A call of several statements can have no parameters. In base64, no text can end its quotes. */
function json(value: unknown): string {
  return `convert_from(decode('${Buffer.from(JSON.stringify(value)).toString("base64")}', 'base64'), 'UTF8')::json`;
}

const text = (value: string): string => `(${json(value)} #>> '{}')`;
const texts = (values: readonly string[]): string => `array(select json_array_elements_text(${json(values)}))`;

const NOW = "floor(extract(epoch from clock_timestamp()) * 1000)";

export const HAS_TABLE = `select to_regclass('${TABLE}') is not null as "hasTable"`;

/** Every search by tag reads all of the index's pending list, which at its default of 4 MB takes a tenth of a second. */
export const CREATE_TABLE = `${LOCK}
  create table if not exists ${TABLE} (
    key text collate "C" primary key,
    version text not null default '',
    body text not null,
    tags text[] not null default '{}',
    expires_at bigint
  );
  create index if not exists ${TABLE}_tags on ${TABLE} using gin (tags) with (gin_pending_list_limit = 64);
  create index if not exists ${TABLE}_expiry on ${TABLE} (expires_at) where expires_at is not null;
  insert into ${TABLE} (key, body) values ('origin', ''), ('time', ${NOW}::text) on conflict do nothing`;

/**
 * It differs for another server or database, after a standby's promotion, which begins a new timeline, and after the
 * restore of a dump, which inserts the row `origin` in a new transaction. It is null while a restore has yet to do that.
 */
const LOCATION = `(
  select 'PostgreSQL ' || system_identifier
    || ', database ' || (select oid from pg_database where datname = current_database())
    || ', timeline ' || ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int
    || ', origin ' || (select xmin from ${TABLE} where key = 'origin')
  from pg_control_system())`;

/** A server whose disk was put back from a snapshot has the same location, and has started again. */
const STARTED_AT = "extract(epoch from pg_postmaster_start_time())::text";

/** Every call returns this one row, so its documents and its place are as of one moment. */
function answer(documents: string): string {
  return `select ${LOCATION} as location, ${STARTED_AT} as "startedAt", ${NOW}::float8 as now,
    (select body::float8 from ${TABLE} where key = 'time') as steady,
    (select coalesce(json_agg(found order by key), '[]') from (${documents}) found) as documents`;
}

export function get(keys: readonly string[]): string {
  return answer(`select key, version, body from ${TABLE} where key = any(${texts(keys)})`);
}

/** The keys that lie between `after` and `before`. */
export function scan(after: string, before: string, limit: number, tags?: readonly string[]): string {
  const page = (from: string): string =>
    `select key from ${from} where key > ${text(after)} and key < ${text(before)} order by key limit ${limit}`;
  // The planner would otherwise walk the whole collection in order of key, in the hope of filling the page early.
  const keys = tags
    ? `with tagged as materialized (select key from ${TABLE} where tags && ${texts(tags)}) ${page("tagged")}`
    : page(TABLE);
  return `set local enable_seqscan = off; set local jit = off;
    ${answer(`select key, version, body from ${TABLE} where key = any(array(${keys}))`)}`;
}

/** A row without a body is only a condition. */
export interface Row {
  key: string;
  expected: string | undefined;
  body?: string;
  tags?: string[];
  expiresAt?: number;
}

export interface Commit {
  rows: readonly Row[];
  version: string;
  /** Nothing is written unless the database still has these. */
  location: string;
  startedAt: string;
  /** What has expired before this time is deleted. */
  steady: number;
}

/** Its answer has one document if it has written, and none otherwise. */
export function commit({ rows, version, location, startedAt, steady }: Commit): string {
  // Without a synchronous commit, a crash could forget an address that has been issued.
  return `select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off';
    ${LOCK}
    with given as materialized (
      select * from json_to_recordset(${json(rows)})
        as (key text, expected text, body text, tags text[], "expiresAt" bigint)
    ), allowed as materialized (
      select where ${LOCATION} = ${text(location)} and ${STARTED_AT} = ${text(startedAt)} and not exists (
        select from given where expected is distinct from (select version from ${TABLE} where key = given.key))
    ), written as (
      insert into ${TABLE} select key, ${text(version)}, body, tags, "expiresAt" from given, allowed where body is not null
      on conflict (key) do update
        set version = excluded.version, body = excluded.body, tags = excluded.tags, expires_at = excluded.expires_at
    ), expired as (
      delete from ${TABLE} using allowed where key = any(array(
        select key from ${TABLE} where expires_at < ${steady} and key not in (select key from given)
        order by expires_at limit ${EXPIRED_PER_COMMIT}))
    ), advanced as (
      update ${TABLE} set body = greatest(body::bigint, ${steady}) from allowed where key = 'time'
    )
    ${answer("select '' as key, '' as version, '' as body from allowed")}`;
}
