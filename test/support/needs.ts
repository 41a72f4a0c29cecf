import { describe, it } from "vitest";
import { INSTALL_EMULATORS } from "../../testkit/emulators.ts";
import { PGBOUNCER } from "./postgres.ts";

/** A suite that needs something optional. Without it the suite is skipped by name, or fails where skips are forbidden. */
export function describeIf(isPresent, howToGetIt, name, body) {
  if (isPresent) return describe(name, body);
  const notice = `${name}: ${howToGetIt}`;
  if (process.env.IPLEDGER_TEST_NO_SKIP) {
    return it(name, () => {
      throw new Error(`cannot run ${notice}`);
    });
  }
  process.stderr.write(`SKIPPED ${notice}\n`);
  return it.skip(notice, () => {});
}

export const describeWithEmulators = (name, body) =>
  describeIf(process.env.FIRESTORE_EMULATOR_HOST, INSTALL_EMULATORS, name, body);

export const describeWithPostgres = (name, body) =>
  describeIf(process.env.IPLEDGER_TEST_POSTGRES, "install PostgreSQL 15 or later", name, body);

export const describeWithPgBouncer = (name, body) =>
  describeIf(process.env.IPLEDGER_TEST_POSTGRES && PGBOUNCER, "install PostgreSQL and PgBouncer", name, body);
