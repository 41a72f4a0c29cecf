/** The emulators take no credentials. So each process reaches them through a port of its own, which knows who it is. */
import { connect, createServer } from "node:http2";
import { listen } from "./front.ts";

const PERMISSIONS = {
  Publish: "pubsub.topics.publish",
  BatchGetDocuments: "datastore.entities.get",
  RunQuery: "datastore.entities.list",
  Commit: "datastore.entities.update",
};

/** `memberOf` may throw, as when a pod's token is not accepted. */
export async function startGateway(control, memberOf) {
  const upstreams = [process.env.PUBSUB_EMULATOR_HOST, process.env.FIRESTORE_EMULATOR_HOST].map((host) =>
    connect(`http://${host}`).on("error", () => {}),
  );
  const server = createServer().on("stream", (stream, headers) => {
    stream.on("error", () => {});
    const method = headers[":path"].split("/").at(-1);
    try {
      const [resource] = /projects\/[^/]+\/(topics|databases)\/[^/&]+/.exec(
        decodeURIComponent(headers["x-goog-request-params"]),
      );
      control.get(resource);
      control.iam.require(memberOf(), PERMISSIONS[method] ?? method, resource);
    } catch ({ code, message }) {
      const status = { "grpc-status": code === 404 ? 5 : 7, "grpc-message": encodeURIComponent(message) };
      return stream.respond({ ":status": 200, "content-type": "application/grpc", ...status }, { endStream: true });
    }
    const call = stream.pipe(upstreams[method === "Publish" ? 0 : 1].request(headers));
    let trailers = {};
    call.on("error", () => stream.destroy()).on("trailers", (received) => (trailers = received));
    call.on("response", (answer) => {
      if (stream.destroyed) return;
      if ("grpc-status" in answer) return stream.respond(answer, { endStream: true });
      stream.respond(answer, { waitForTrailers: true });
      call.pipe(stream.on("wantTrailers", () => stream.sendTrailers(trailers)));
    });
  });
  const host = await listen(server);
  return {
    env: { PUBSUB_EMULATOR_HOST: host, FIRESTORE_EMULATOR_HOST: host },
    stop: () => [server.close(), upstreams.map((each) => each.destroy())],
  };
}
