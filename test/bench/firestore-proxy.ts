import { once } from "node:events";
import { connect, createServer } from "node:http2";
import { buffer } from "node:stream/consumers";

/**
 * A gRPC proxy for the Firestore emulator. `intercept({ method, body }, forward)` sees every call. `forward` resolves to
 * `{ isOk, reply }` once the caller has its answer.
 */
export async function proxyFirestore(intercept, host = process.env.FIRESTORE_EMULATOR_HOST) {
  const upstream = connect(`http://${host}`, { maxSessionMemory: 1000 });
  const relay = async (stream, headers) => {
    const body = await buffer(stream);
    return intercept({ method: headers[":path"].split("/").at(-1), body }, async () => {
      const call = upstream.request(headers).end(body);
      let trailers = null;
      call.on("trailers", (received) => (trailers = received));
      const [answer] = await once(call, "response");
      const reply = await buffer(call);
      stream.respond(answer, { waitForTrailers: Boolean(trailers), endStream: !trailers });
      if (trailers) stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(reply);
      return { isOk: trailers?.["grpc-status"] === "0", reply };
    });
  };
  const server = createServer({ maxSessionMemory: 1000 }).on("stream", (stream, headers) =>
    relay(
      stream.on("error", () => {}),
      headers,
    ).catch(() => stream.destroy()),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    env: { FIRESTORE_EMULATOR_HOST: `127.0.0.1:${server.address().port}` },
    stop: () => [server.close(), upstream.destroy()],
  };
}
