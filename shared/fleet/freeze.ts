import { gatesOf, type Ledger, outerSpaceOf, type Space } from "../ledger/index.ts";

/** Freezes or unfreezes a space, and with it those that functions keep under its name, such as NetworkInstances'. */
export async function setFreeze(ledger: Ledger, space: string, frozen: Space["frozen"]): Promise<void> {
  const clusters = [...ledger.options.configured, ...(await ledger.clusters()).clusters];
  const gates = clusters.flatMap((cluster) => gatesOf(cluster)).filter((gate) => outerSpaceOf(gate) === space);
  for (const name of new Set([space, ...gates]))
    await ledger.editSpace(name, (before) =>
      before.frozen?.reason === frozen?.reason ? before : before.with({ frozen }),
    );
}
