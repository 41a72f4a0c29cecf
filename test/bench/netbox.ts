import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { TestNetBox } from "../support/netbox.ts";
import { ipledger, newFirestore, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { median, repeat, report, round, seconds, spread } from "./report.ts";

const ROWS = 10_000;

/** NetBox's own time is that of the same requests from a bare client. */
async function bareRead(netbox) {
  const query =
    "parent=10.0.0.0/16&vrf_id=null&fields=id,vrf,status,description,tags,address,dns_name&ordering=id&limit=1000";
  for (let last = 0; last !== undefined; )
    last = (await netbox.call("GET", `ipam/ip-addresses/?${query}&id__gt=${last}`)).results.at(-1)?.id;
}

export async function netboxSync(repeats) {
  const netbox = await new TestNetBox().start();
  try {
    await netbox.fill("10.0.0.1/16", ROWS);
    const own = median(await repeat(repeats, () => seconds(() => bareRead(netbox))));
    const tokenFile = join(scratch(), "token");
    writeFileSync(tokenFile, netbox.tokens.limited.text);
    const entry = { space: "a", url: netbox.url, tokenFile, prefixes: ["10.0.0.0/16"] };
    for (const [kind, newLedger] of [
      ["the embedded ledger", () => ({ path: scratch() })],
      ["Firestore (emulator)", newFirestore],
    ]) {
      const runs = await repeat(repeats, async () => {
        const clusters = [{ name: "a", kubeconfig: "none", functions: { "claim-binding": {}, "in-use": false } }];
        const file = writeConfig({ ledger: newLedger(), clusters, netbox: [entry] });
        const sync = async (added) => {
          const { stdout, stderr } = await ipledger(["netbox", "sync", "--config", file]);
          if (!stdout.includes(`${ROWS} rows reserved (${added} added`)) throw new Error(stdout + stderr);
        };
        return [await seconds(() => sync(ROWS)), await seconds(() => sync(0))];
      });
      const [first, idle] = [0, 1].map((i) => runs.map((run) => run[i]));
      report(
        `\`netbox sync\` of 10,000 rows, on ${kind}`,
        `${spread(first)} s, of which NetBox takes ${round(own)} s; idle ${spread(idle)} s`,
        "60 s and NetBox's",
        median(first) - own < 60,
      );
    }
  } finally {
    await netbox.stop();
  }
}
