/** A reconcile stalls, and meanwhile a claim of that name goes, comes, or is replaced. */
import { expect, it } from "vitest";
import { bindAll, bindings, claim, ipPool } from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool");
const open = () => openRig([{ cluster, allowedSpaces: ["blue"], functions: { "claim-binding": {} } }]);

it.each(["releasing", "checking"])(
  "leaves the new claim's IPAddress alone when it was %s the old claim",
  async (step) => {
    // The cool-down gives both claims the same address, so only the IPAddress's owner tells them apart.
    await cluster.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
    const rig = await open();
    await rig.sweep();
    await bindAll(cluster, rig, ["x"]);
    if (step === "releasing") await cluster.delete(CLAIM, "x");
    const stall = rig.stallAt(({ method, path }) => method === "GET" && path.includes("/ipaddresses/x"));
    const stalled = rig.reconcile(CLAIM, "x");
    await stall.reached;
    rig.restart();
    await cluster.delete(CLAIM, "x");
    await rig.reconcile(CLAIM, "x");
    await bindAll(cluster, rig, ["x"]);
    const address = await cluster.get("IPAddress", "x");
    stall.resume();
    await stalled;
    expect([await cluster.get("IPAddress", "x"), await bindings(cluster)]).toEqual([address, { x: "10.0.0.1" }]);
  },
);

it("keeps the new claim from an IPAddress that was issued in the pool's former space, while another claim has its address", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await rig.sweep();
  await cluster.create(claim("x"));
  const stall = rig.stallAt(({ writes }) => writes?.some(({ body }) => body.includes('"allocated"')));
  const stalled = rig.reconcile(CLAIM, "x");
  await stall.reached;
  await cluster.vanish(CLAIM, "x");
  await cluster.patch("IPPool", "pool", { metadata: { annotations: { "ipledger.io/space": "blue" } } });
  rig.restart();
  await bindAll(cluster, rig, ["other"]);
  stall.resume();
  await stalled;
  expect((await cluster.get("IPAddress", "x")).spec.address).toBe("10.0.0.1");

  await cluster.create(claim("x"));
  expect(await rig.reconcile(CLAIM, "x")).toMatchObject({
    reason: "AddressHeld",
    message: expect.stringContaining("default/other"),
  });
  expect(await bindings(cluster)).toEqual({ other: "10.0.0.1" });

  await cluster.delete(CLAIM, "x");
  await rig.reconcile(CLAIM, "x");
  await bindAll(cluster, rig, ["x"]);
  await rig.sweep();
  expect([await bindings(cluster), await rig.findings()]).toEqual([{ other: "10.0.0.1", x: "10.0.0.2" }, []]);
});

it("does not take an IPAddress that appears in the middle of its reconcile for one without a claim", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await rig.sweep();
  // The claim is bound just before each of the reconcile's reads in turn.
  for (let step = 0; ; step++) {
    let reads = 0;
    const stall = rig.stallAt(({ path }) => path.includes(`/ipaddresses/x${step}`) && reads++ === step);
    const stalled = rig.reconcile("IPAddress", `x${step}`);
    if (await Promise.race([stall.reached, stalled])) break;
    rig.restart();
    await bindAll(cluster, rig, [`x${step}`]);
    stall.resume();
    await stalled;
  }
  const bound = Object.entries(await bindings(cluster)).map((entry) => entry.join(" "));
  expect([bound.length > 1, await rig.allocations(), await rig.findings()]).toEqual([true, bound, []]);
});
