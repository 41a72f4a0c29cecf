/** Proxies that note where they were asked to connect, and then connect to that port on loopback. */
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";

export async function startProxies() {
  const [asked, sockets] = [[], []];
  const tunnel = (client, port, note, greeting) => {
    asked.push(note);
    const server = connect(port, "127.0.0.1", () => client.write(greeting, () => client.pipe(server).pipe(client)));
    for (const socket of [client, server]) sockets.push(socket.on("error", () => {}));
  };
  const http = createHttpServer().on("connect", ({ url, headers }, client) => {
    const note = ["http", new URL(`tcp://${url}`).hostname, headers["proxy-authorization"]].filter(Boolean).join(" ");
    tunnel(client, Number(new URL(`tcp://${url}`).port), note, "HTTP/1.1 200 OK\r\n\r\n");
  });
  // RFC 1928, without authentication.
  const socks = createServer(async (client) => {
    await once(client, "data");
    client.write(Buffer.from([5, 0]));
    const [request] = await once(client, "data");
    const host = request[3] === 3 ? request.subarray(5, -2).toString() : request.subarray(4, -2).join(".");
    tunnel(
      client,
      request.readUInt16BE(request.length - 2),
      `socks ${host}`,
      Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
    );
  });
  for (const server of [http, socks]) await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    http: `127.0.0.1:${http.address().port}`,
    socks: `127.0.0.1:${socks.address().port}`,
    takeAsked: () => [...new Set(asked.splice(0))],
    stop() {
      for (const socket of sockets) socket.destroy();
      for (const server of [http, socks]) server.close();
    },
  };
}

/** Passes connections on to a port of loopback, until it is stopped. */
export async function startRelay(port) {
  const sockets = [];
  const relay = createServer((client) => {
    const server = connect(port, "127.0.0.1");
    for (const socket of [client, server]) sockets.push(socket.on("error", () => {}));
    client.pipe(server).pipe(client);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  return { port: relay.address().port, stop: () => [relay.close(), sockets.map((socket) => socket.destroy())] };
}
