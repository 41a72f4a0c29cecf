import type { Store } from "../../shared/ledger/index.ts";
import { type Caller, ledgerExists, noLedger, openStore } from "../context.ts";
import type { Selection } from "../selection.ts";
import { Viewer } from "./viewer.ts";

/** Returns the way to the current Viewer of a ledger, which is opened again after a restart or failover of its database. */
export async function openViewer(selection: Selection, caller: Pick<Caller, "defer">): Promise<() => Promise<Viewer>> {
  if (!(await ledgerExists(selection.config))) throw noLedger(selection.config);
  const open = async (): Promise<{ store: Store; viewer: Viewer }> => {
    const store = await openStore(selection.config);
    return { store, viewer: new Viewer(selection, store) };
  };
  let opened = Promise.resolve(await open());
  // The first reading of four weeks takes longest. A failure shows on the page.
  await (await opened).viewer.pools().catch(() => {});
  caller.defer(async () => (await opened).store.close());
  return async () => {
    opened = opened.then((known) => {
      if (!known.store.isOutdated) return known;
      void known.store.close();
      return open();
    });
    return (await opened).viewer;
  };
}
