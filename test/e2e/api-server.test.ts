/** What the simulation assumes of an API server, checked on a real one and on its own. */
import { describe, expect, it } from "vitest";
import { CLAIM } from "../../functions/claim-binding/objects.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { CONFIG_MAP, Kube, NODE, Outdated } from "../../shared/kube/index.ts";
import { MemoryApiServer } from "../simulation/api-server.ts";
import { claim } from "../support/claims.ts";
import { useCluster } from "../support/fixtures.ts";

const cluster = useCluster("cluster-api");
function inMemory() {
  const server = new MemoryApiServer([CLAIM.plural], Date.now);
  const stream = async (path, signal) => ({ status: 200, lines: server.watch(path, signal, () => {}) });
  return new Kube({ send: async (request) => server.answer(request), stream }, systemClock);
}

describe.each([
  ["kube-apiserver", () => cluster.plane.admin],
  ["the simulation's", inMemory],
])("%s", (_, connect) => {
  const body = claim("c", { namespace: "default", finalizers: ["example.com/hold"] });
  const status = { addressRef: { name: "c" } };

  it("refuses a second create, an old version, and another object's UID", async () => {
    const kube = connect();
    const first = await kube.create(CLAIM, body);
    await expect(kube.create(CLAIM, body)).rejects.toThrow(Outdated);
    expect((await kube.patch(CLAIM, first, { metadata: { labels: null } })).metadata.resourceVersion).toBe(
      first.metadata.resourceVersion,
    );
    await kube.patch(CLAIM, first, { metadata: { labels: { a: "b" } } });
    await expect(kube.patch(CLAIM, first, { status }, { subresource: "status" })).rejects.toThrow(Outdated);
    await expect(kube.delete(CLAIM, first)).rejects.toThrow(Outdated);
    const node = await kube.create(NODE, { metadata: { name: "n" } });
    await kube.delete(NODE, node);
    await kube.create(NODE, { metadata: { name: "n" } });
    await expect(kube.patch(NODE, node, { spec: { unschedulable: true } }, { guard: "uid" })).rejects.toThrow(Outdated);
  });

  it("creates by name, and refuses to do so again with other values", async () => {
    const kube = connect();
    const create = (ledger) =>
      kube.createByName(CONFIG_MAP, { metadata: { namespace: "default", name: "ipledger" }, data: { ledger } });
    expect([(await create("a")).data, (await create("a")).data]).toEqual([{ ledger: "a" }, { ledger: "a" }]);
    await expect(create("b")).rejects.toThrow(Outdated);
  });

  it("keeps status apart, holds an object for its finalizers, and tells a watch of each change", async () => {
    const kube = connect();
    const created = await kube.create(CLAIM, { ...body, status });
    const ignored = await kube.patch(CLAIM, created, { status });
    const bound = await kube.patch(
      CLAIM,
      ignored,
      { status, metadata: { labels: { a: "b" } } },
      { subresource: "status" },
    );
    expect([ignored.status, bound.status, bound.metadata.labels]).toEqual([undefined, status, {}]);
    await kube.delete(CLAIM, bound);
    const terminating = await kube.get(CLAIM, body.metadata);
    await expect(
      kube.patch(CLAIM, terminating, { metadata: { finalizers: ["example.com/new"] } }),
    ).rejects.toMatchObject({ code: 422 });
    await kube.patch(CLAIM, terminating, { metadata: { finalizers: [] } });
    expect(await kube.get(CLAIM, body.metadata)).toBeUndefined();
    const types = [];
    for await (const { type } of kube.watch(CLAIM, created.metadata.resourceVersion, 60, new AbortController().signal))
      if (types.push(type) === 3) break;
    expect(types).toEqual(["MODIFIED", "MODIFIED", "DELETED"]);
  });
});
