/**
 * The test files of one worker share their API servers, since one takes seconds to start. The servers belong to Vitest's
 * main process, which lends them out over loopback, and stops them when the last file has ended.
 */

import { once } from "node:events";
import { createServer } from "node:http";
import { ControlPlane } from "../../testkit/control-plane.ts";
import { scratch } from "./scratch.ts";

export async function lendPlanes(servers) {
  const planes = new Map();
  const actions = {
    async borrow(slot) {
      if (planes.has(slot)) return void Object.assign(planes.get(slot), { isUsed: true });
      planes.set(slot, await ControlPlane.create(servers, scratch()));
      await planes.get(slot).start();
    },
    start: (slot) => planes.get(slot).start(),
    stop: (slot) => planes.get(slot).stop(),
    async discard(slot) {
      await planes.get(slot)?.stop();
      planes.delete(slot);
    },
  };
  const lender = createServer((request, response) => {
    const [, action, slot] = request.url.split("/");
    actions[action](slot).then(
      () =>
        response.end(
          JSON.stringify(planes.get(slot) ?? {}, ["folder", "ports", "api", "etcd", "peer", "adminToken", "isUsed"]),
        ),
      (error) => response.writeHead(500).end(error.message),
    );
  });
  await once(lender.listen(0, "127.0.0.1"), "listening");
  const stop = () => Promise.all([lender.close(), ...[...planes.keys()].map(actions.discard)]);
  return { url: `http://127.0.0.1:${lender.address().port}`, stop };
}

async function ask(action, slot) {
  const response = await fetch(`${process.env.IPLEDGER_TEST_LENDER}/${action}/${slot}`, {
    headers: { connection: "close" },
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** The worker's nth API server, as the last file left it. */
export async function borrowPlane(servers, nth) {
  const slot = `${process.env.VITEST_POOL_ID}-${nth}`;
  const { folder, ports, adminToken, isUsed } = await ask("borrow", slot);
  const remote = ["start", "stop", "discard"].map((action) => [action, () => ask(action, slot)]);
  return Object.assign(new ControlPlane(servers, folder, ports, adminToken), Object.fromEntries(remote), { isUsed });
}
