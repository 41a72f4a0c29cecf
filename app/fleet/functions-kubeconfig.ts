/** Makes the kubeconfig with which the deployed functions, or a hub, reach a cluster. */

import * as z from "zod";
import { pause, systemClock } from "../../shared/base/clock.ts";
import { Failure, InputError, within } from "../../shared/base/errors.ts";
import { parse } from "../../shared/base/schema.ts";
import type { Kube } from "../../shared/kube/index.ts";
import { KubeError } from "../../shared/kube/index.ts";
import { type KubeconfigChoice, loadKubeconfig, pemOf } from "../../shared/kube/kubeconfig/load.ts";
import { apisOf } from "../context.ts";
import type { Outcome } from "../operation.ts";
import { clientFor } from "./entry.ts";

const NAME = "ipledger-functions";
/** The controller manager fills in a new Secret within a second or two. */
const TOKEN_WAIT_MS = 20_000;

const token = z.string().regex(/^[\w-]+\.[\w-]+\.[\w-]+$/, "is not a service account's token");
const httpsUrl = z.url({ protocol: /^https$/, error: "must be a URL such as https://HOST:6443" });

export async function functionsKubeconfig(
  options: KubeconfigChoice & { namespace: string; server?: string },
): Promise<Outcome<object>> {
  const [own, warnings] = [loadKubeconfig(options), [] as string[]];
  const kube = clientFor(own);
  const server = new URL(within("the server", () => parse(httpsUrl, options.server ?? own.server.href)));
  const account = await accountIn(kube, options.namespace);
  // kubectl's way may lead through a gateway, such as Rancher's, which takes no service account's token.
  if (!options.server)
    await (
      await apisOf(clientFor({ ...own, user: { token: account.token, "as-groups": [] } }))
    ).discovery.getAPIVersions();
  if (/^(localhost|127\.|\[::1\])/.test(server.hostname) || (own.cluster["proxy-url"] && !options.server))
    warnings.push(`the functions may not be able to reach ${server.origin} as you do: --server names another address`);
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
  return { result: file, warnings };
}

async function accountIn(kube: Kube, namespace: string): Promise<{ token: string; ca: string | undefined }> {
  const [where, { core }] = [`Secret ${namespace}/${NAME}`, await apisOf(kube)];
  const decoded = (base64 = ""): string => Buffer.from(base64, "base64").toString();
  for (const deadline = Date.now() + TOKEN_WAIT_MS; Date.now() < deadline; await pause(systemClock, 200)) {
    const { data = {} } = await core.readNamespacedSecret({ namespace, name: NAME }).catch((error: unknown) => {
      if (!(error instanceof KubeError && error.code === 404)) throw error;
      throw new InputError(
        `there is no ${where}: install the chart first. A cluster with gke_endpoint or outbound_only needs no kubeconfig`,
      );
    });
    if (data.token)
      return {
        token: within(where, () => parse(token, decoded(data.token))),
        ca: decoded(data["ca.crt"]) || undefined,
      };
  }
  throw new Failure("NotFound", `${where} has no token yet: check that the cluster's controller manager runs`);
}
