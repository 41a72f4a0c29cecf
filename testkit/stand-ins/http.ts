import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface Reply {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

export interface Loopback {
  url: string;
  stop(): void;
}

export async function serveOnLoopback(
  contentType: string,
  answer: (request: IncomingMessage, body: string) => Promise<Reply> | Reply,
): Promise<Loopback> {
  const server = createServer((request, response) => {
    text(request)
      .then((body) => answer(request, body))
      .then(({ status, body, headers }) =>
        response.writeHead(status, { "content-type": contentType, ...headers }).end(body),
      )
      .catch(() => response.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    stop: () => server.close().closeAllConnections(),
  };
}
