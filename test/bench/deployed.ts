/** The deployed shape under load. The emulator pushes two messages at a time, so a bridge pulls and pushes instead. */

import { Agent, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { PubSub } from "@google-cloud/pubsub";
import pLimit from "p-limit";
import { callPubSub } from "../../testkit/emulators.ts";
import { logLines, newFirestore, startFunction, startIpledger, writeConfig } from "../support/processes.ts";
import { proxyFirestore } from "./firestore-proxy.ts";

/** Lets commits reach a space one at a time, and a second after the last that `counts`: every attempt, or only those that landed. */
function slowCommits(counts) {
  const inTurn = pLimit(1);
  let nextSlot = 0;
  return proxyFirestore(({ method, body }, forward) => {
    if (method !== "Commit" || !body.includes("/documents/spaces/")) return forward();
    return inTurn(async () => {
      await sleep(Math.max(0, nextSlot - Date.now()));
      const started = Date.now();
      if ((await forward()).isOk || counts === "attempts") nextSlot = started + 1000;
    });
  });
}

/** Where only claim-binding's function is started, it would wait for in-use's import. `in-use.ts` measures the difference. */
export const CLAIMS_ALONE = { "claim-binding": {}, "in-use": false };

export async function startForwarder(cluster, functions) {
  const ledger = newFirestore();
  const topic = `projects/${ledger.firestore.project}/topics/bench`;
  const config = { ledger, clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, topic, functions }] };
  await callPubSub("PUT", topic, {});
  await callPubSub("PUT", topic.replace("topics", "subscriptions"), { topic, ackDeadlineSeconds: 130 });
  return { config, forwarder: startIpledger(["forward", "--config", writeConfig(config)]) };
}

export async function startDeployed(cluster, slowed) {
  const proxy = slowed && (await slowCommits(slowed));
  const { config, forwarder } = await startForwarder(cluster, CLAIMS_ALONE);
  const env = proxy?.env;
  const processes = await Promise.all([1, 2, 3, 4].map(() => startFunction("claim-binding", config, { env })));
  const client = new PubSub({ projectId: config.ledger.firestore.project });
  // Four instances of 250 requests each.
  const subscription = client.subscription("bench", {
    flowControl: { maxMessages: 1000 },
    streamingOptions: { maxStreams: 1 },
  });
  const agent = new Agent({ keepAlive: true });
  let turn = 0;
  subscription.on("message", (message) => {
    request(`${processes[turn++ % 4].url}/clusters/a`, {
      method: "POST",
      agent,
      headers: { "content-type": "application/json" },
    })
      .on("response", (response) => (response.resume().statusCode === 204 ? message.ack() : message.nack()))
      .on("error", () => message.nack())
      .end(JSON.stringify({ message: { data: message.data.toString("base64"), attributes: message.attributes } }));
  });
  await forwarder.ready(() => processes.flatMap(logLines).some(({ outcome }) => outcome === "swept"));
  return async () => {
    await forwarder.stop();
    await subscription.close();
    await Promise.all(processes.map((each) => each.stop()));
    proxy?.stop();
  };
}
