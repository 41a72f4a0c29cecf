import type { Command } from "commander";
import { stringify } from "yaml";
import * as z from "zod";
import { pause, systemClock } from "../../../shared/base/clock.ts";
import { InputError, within } from "../../../shared/base/errors.ts";
import { parse } from "../../../shared/base/schema.ts";
import type { Kube, Resource } from "../../../shared/kube/index.ts";
import { pemOf } from "../../../shared/kube/kubeconfig/endpoint.ts";
import { printText, printWarning } from "../../output.ts";
import { type ContextOptions, clientFor, contextCommand, openContext } from "./context.ts";

type Options = ContextOptions & { namespace: string; server?: string };

const SECRET: Resource = { group: "", versions: ["v1"], kind: "Secret", plural: "secrets", namespaced: true };
const NAME = "ipledger-functions";
/** The controller manager fills in a new Secret within a second or two. */
const TOKEN_WAIT_MS = 20_000;

const secret = z.object({
  data: z.object({ token: z.base64().optional(), "ca.crt": z.base64().optional() }).default({}),
});
const token = z.string().regex(/^[\w-]+\.[\w-]+\.[\w-]+$/, "is not a service account's token");
const httpsUrl = z.url({ protocol: /^https$/, error: "must be a URL such as https://HOST:6443" });

export function kubeconfig(parent: Command): void {
  contextCommand(
    parent,
    "kubeconfig",
    "print the kubeconfig with which the deployed functions reach kubectl's cluster",
    [
      "cluster kubeconfig | gcloud secrets versions add SECRET --project PROJECT --data-file=-",
      "cluster kubeconfig --server https://10.0.0.10:6443",
    ],
  )
    .option("-n, --namespace <name>", "where the chart is installed", "ipledger")
    .option("--server <url>", "the API server as the functions reach it (default: as kubectl does)")
    .action(async (options: Options) => {
      const { kube, kubeconfig: own } = openContext(options);
      const server = new URL(within("the server", () => parse(httpsUrl, options.server ?? own.server.href)));
      const account = await accountIn(kube, options.namespace);
      // kubectl's way may lead through a gateway, such as Rancher's, which takes no service account's token.
      if (!options.server)
        await clientFor({ ...own, user: { token: account.token, "as-groups": [] } }).send({
          method: "GET",
          path: "/api",
        });
      if (/^(localhost|127\.|\[::1\])/.test(server.hostname) || (own.cluster["proxy-url"] && !options.server))
        printWarning(
          `the functions may not be able to reach ${server.origin} as you do: --server names another address`,
        );
      // At kubectl's own address the certificate may be a public one, or a load balancer's, and not the cluster's.
      const isAsOwn = !options.server && !own.cluster["insecure-skip-tls-verify"];
      const ca = isAsOwn ? pemOf(own.cluster, "certificate-authority") : account.ca;
      const cluster = {
        server: server.origin + server.pathname.replace(/\/$/, ""),
        "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
        "tls-server-name": isAsOwn ? own.cluster["tls-server-name"] : undefined,
      };
      const file = {
        ...{ apiVersion: "v1", kind: "Config", "current-context": NAME },
        contexts: [{ name: NAME, context: { cluster: NAME, user: NAME } }],
        clusters: [{ name: NAME, cluster }],
        users: [{ name: NAME, user: { token: account.token } }],
      };
      printText(stringify(file, { lineWidth: 0 }));
    });
}

async function accountIn(kube: Kube, namespace: string): Promise<{ token: string; ca: string | undefined }> {
  const where = `Secret ${namespace}/${NAME}`;
  const decoded = (base64 = ""): string => Buffer.from(base64, "base64").toString();
  for (const deadline = Date.now() + TOKEN_WAIT_MS; Date.now() < deadline; await pause(systemClock, 200)) {
    const object = await kube.get(SECRET, { namespace, name: NAME });
    if (!object)
      throw new InputError(
        `there is no ${where}: install the chart first. A cluster with gke_endpoint or outbound_only needs no kubeconfig`,
      );
    const { data } = within(where, () => parse(secret, object));
    if (data.token)
      return {
        token: within(where, () => parse(token, decoded(data.token))),
        ca: decoded(data["ca.crt"]) || undefined,
      };
  }
  throw new Error(`${where} has no token yet: check that the cluster's controller manager runs`);
}
