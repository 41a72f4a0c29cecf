import { expect, it, onTestFinished } from "vitest";
import { openLedger } from "../../app/context.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { parseConfig } from "../../shared/host/config.ts";
import { ownerId } from "../../shared/ledger/documents.ts";
import { isTagged } from "../../shared/ledger/retag.ts";
import { numbered } from "../support/claims.ts";
import { describeEachStore } from "../support/stores.ts";

const since = new Date(Date.now() - 3_600_000).toISOString();
const keyOf = (name) => ({ cluster: "a", group: "", kind: "Namespace", namespace: "", name });
const holdingOf = (tenure) => ({
  ...{ tenure, space: "a", range: "10.0.0.1", pool: "", uid: "u", state: "held", since, origin: "allocated" },
});
const old = (collection, id, fields) => ({ collection, id, body: JSON.stringify({ format: 2, ...fields }), tags: [] });

describeEachStore("documents of format 2", (newLedger) => {
  it("are found by name and by time before, while and after they get their tags", async () => {
    const clusters = [{ name: "a", functions: { "claim-binding": {} } }];
    const ledger = await openLedger(parseConfig(JSON.stringify({ ledger: newLedger(), clusters }), FUNCTIONS, "", "/"));
    onTestFinished(() => ledger.store.close());
    const owner = {
      key: keyOf("n7"),
      function: "f",
      revision: 1,
      updated: since,
      alarms: [],
      holdings: [holdingOf("now")],
    };
    await ledger.store.commit([
      old("meta", "ledger", { name: "ledger", value: "id" }),
      old("owners", ownerId(owner.key), owner),
      ...numbered(450, "n").map((id) =>
        old("history", id, { owner: keyOf(id), holding: holdingOf(id), until: since, reason: "" }),
      ),
    ]);
    const found = async () => {
      const results = [await ledger.searchByName("N7"), await ledger.searchSince(Date.parse(since))];
      return [
        await isTagged(ledger.records),
        ...results.flatMap(({ current, history }) => [current.length, history.length]),
      ];
    };
    expect(await found()).toEqual([false, 1, 1, 1, 450]);
    await ledger.upgrade();
    expect(await found()).toEqual([false, 1, 1, 1, 450]);
    await ledger.retag(Number.POSITIVE_INFINITY);
    expect(await found()).toEqual([true, 1, 1, 1, 450]);
  });
});
