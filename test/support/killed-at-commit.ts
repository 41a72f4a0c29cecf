/** The `ipledger` command, which is killed outright once as many commits have landed as KILLED_AT_COMMIT says. */
import { EmbeddedStore } from "../../shared/ledger/embedded-store.ts";
import { FirestoreStore } from "../../shared/ledger/firestore-store.ts";
import { PostgresStore } from "../../shared/postgres/store.ts";

let left = Number(process.env.KILLED_AT_COMMIT);
for (const { prototype } of [EmbeddedStore, FirestoreStore, PostgresStore]) {
  const { commit } = prototype;
  prototype.commit = async function (...args) {
    const result = await commit.apply(this, args);
    if (--left === 0) process.kill(process.pid, "SIGKILL");
    return result;
  };
}
await import("../../cli/main.ts");
