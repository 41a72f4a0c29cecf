/** The deployed shape under load. The emulator pushes two messages at a time, so a bridge pulls and pushes instead. */

import { once } from "node:events";
import { Agent, request } from "node:http";
import { connect, createServer } from "node:http2";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { PubSub } from "@google-cloud/pubsub";
import pLimit from "p-limit";
import { callPubSub } from "../../testkit/emulators.ts";
import { logLines, newFirestore, startFunction, startIpledger, writeConfig } from "../support/processes.ts";

/**
 * A gRPC proxy for the Firestore emulator that lets commits reach a space one at a time, and a second after the last that
 * `counts`: every attempt, or only those that landed.
 */
async function slowCommits(counts) {
  const upstream = connect(`http://${process.env.FIRESTORE_EMULATOR_HOST}`);
  const inTurn = pLimit(1);
  let nextSlot = 0;
  const relay = async (stream, headers) => {
    const body = await buffer(stream);
    const forward = async () => {
      const call = upstream.request(headers).end(body);
      let trailers = null;
      call.on("trailers", (received) => (trailers = received));
      const [answer] = await once(call, "response");
      const reply = await buffer(call);
      stream.respond(answer, { waitForTrailers: Boolean(trailers), endStream: !trailers });
      if (trailers) stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(reply);
      return trailers?.["grpc-status"] === "0";
    };
    if (!headers[":path"].endsWith("/Commit") || !body.includes("/documents/spaces/")) return forward();
    return inTurn(async () => {
      await sleep(Math.max(0, nextSlot - Date.now()));
      const started = Date.now();
      if ((await forward()) || counts === "attempts") nextSlot = started + 1000;
    });
  };
  const server = createServer().on("stream", (stream, headers) =>
    relay(
      stream.on("error", () => {}),
      headers,
    ).catch(() => stream.destroy()),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { host: `127.0.0.1:${server.address().port}`, stop: () => [server.close(), upstream.destroy()] };
}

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
  const { config, forwarder } = await startForwarder(cluster, { "claim-binding": {} });
  const env = proxy && { FIRESTORE_EMULATOR_HOST: proxy.host };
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
