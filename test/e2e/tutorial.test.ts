/** Runs the commands of the tutorial and of the everyday tasks, as they stand in those pages. */
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { bindAll, bindings, ipPool } from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";

const cluster = useCluster("cluster-api", "in-cluster", "ippool");
const read = (page, ...headings) => headings.flatMap((heading) => blocksOf(page, heading)).join("");

it("does every everyday task", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), ipPool("10.1.0.0/29", {}, { name: "vsphere" }));
  const rig = await openRig([{ cluster, functions: { "claim-binding": {} } }]);
  await bindAll(cluster, rig, ["c"]);
  const sh = shellIn(cluster, rig.configFile);
  const page = readFileSync(packagePath("docs", "addresses.md"), "utf8");
  writeFileSync(join(sh.cwd, "reserved.csv"), /```csv\n([^`]*)/.exec(page)[1]);
  const output = await sh(
    read("addresses.md", "Find out", "Reserve addresses", "Free an", "Reserve from", "Stop a", "Back up"),
  );
  expect(output).toMatch(/Released 10.0.0.10 .*Reserved 1. Skipped 1.*is frozen.*is open/s);
  expect(readFileSync(join(sh.cwd, "addresses.csv"), "utf8")).toContain("10.0.0.200-10.0.0.250,reserved");
});

it("starts on a cluster, and serves, refuses and releases the tutorial's claims", async () => {
  const sh = shellIn(cluster, "ipam/ipledger.yaml");
  symlinkSync(packagePath("infra"), join(sh.cwd, "infra"));
  const [crds, config, check, run] = blocksOf("tutorial.md", "Start on your own cluster");
  await sh(crds + config + check);
  sh.start(run);
  const output = await sh(read("tutorial.md", "Ask for addresses", "Run out of addresses", "Release an address"));
  expect(output).toMatch(/first +held.*PoolExhausted.*second +held.*first +ended.*clouds agree/s);
  expect(await bindings(cluster)).toEqual({ second: "10.9.0.10" });
});
