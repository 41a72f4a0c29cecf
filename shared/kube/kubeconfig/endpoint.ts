/** From a kubeconfig to the connection and the headers of a request. */

import { createHash } from "node:crypto";
import type { OutgoingHttpHeaders } from "node:http";
import * as z from "zod";
import { InputError, ifValid, within } from "../../base/errors.ts";
import { readText } from "../../base/files.ts";
import { parseJson } from "../../base/schema.ts";
import type { Endpoint, EndpointSource } from "../https-transport.ts";
import { agentFor } from "../proxy.ts";
import { type Credential, runPlugin } from "./exec.ts";
import { type Kubeconfig, type KubeconfigChoice, loadKubeconfig, pemOf } from "./load.ts";
import type { Exec, User } from "./schema.ts";

export function kubeconfigEndpoints(choice: KubeconfigChoice): EndpointSource {
  return endpointsFrom(() => loadKubeconfig(choice));
}

/** Each call loads the kubeconfig afresh, so that a rotated token or certificate is picked up. */
export function endpointsFrom(load: () => Kubeconfig | Promise<Kubeconfig>): EndpointSource {
  let kept: { from: string; credential: Credential } | undefined;

  /** A sign-in may need a person, so its result is kept until it expires or the server refuses it. */
  const signIn = async (exec: Exec, cluster: object, wasRefused: boolean): Promise<Credential> => {
    const from = JSON.stringify([exec, cluster]);
    if (wasRefused || kept?.from !== from || Date.now() >= (kept.credential.expiresAt ?? Number.POSITIVE_INFINITY))
      kept = { from, credential: await runPlugin(exec, cluster) };
    return kept.credential;
  };

  return async (wasRefused): Promise<Endpoint> => {
    const config = await load();
    const { server, cluster, user } = config;
    const ca = pemOf(cluster, "certificate-authority");
    let credential: Credential = {};
    // kubectl sends no credentials over plain HTTP, and runs no plugin for a user that has others.
    if (server.protocol === "https:") {
      const token = tokenOf(user);
      credential = {
        ...(token ? { token } : await oidcToken(user)),
        cert: pemOf(user, "client-certificate"),
        key: pemOf(user, "client-key"),
      };
      if (user.exec && !credential.token && !credential.cert && !user.username)
        credential = await signIn(user.exec, clusterInfo(config, ca), wasRefused);
    }
    const { token, cert, key, expiresAt } = credential;
    const tls = {
      ca,
      cert,
      key,
      servername: cluster["tls-server-name"],
      rejectUnauthorized: !cluster["insecure-skip-tls-verify"],
    };
    const basic =
      server.protocol === "https:" && user.username && Buffer.from(`${user.username}:${user.password ?? ""}`);
    const authorization = token ? `Bearer ${token}` : basic && `Basic ${basic.toString("base64")}`;
    return {
      server,
      agent: await agentFor(server, tls, cluster["proxy-url"]),
      headers: { ...(authorization && { authorization }), ...impersonation(user) },
      agentIdentity: createHash("sha256")
        .update(JSON.stringify([cluster, tls]))
        .digest("hex"),
      expiresAt,
    };
  };
}

/** The file comes first, since it may have been rotated. `token` serves while that cannot be read. */
function tokenOf({ token, tokenFile }: User): string | undefined {
  if (!tokenFile) return token;
  const read = (): string => {
    const found = readText(tokenFile).trim();
    if (!found) throw new InputError(`${tokenFile} is empty`);
    return found;
  };
  return token ? (ifValid(read) ?? token) : within("tokenFile", read);
}

/** kubectl, too, takes a token for expired ten seconds early, so that it does not expire on its way. */
const EARLY_MS = 10_000;

async function oidcToken({ "auth-provider": provider }: User): Promise<{ token?: string; expiresAt?: number }> {
  if (!provider) return {};
  const expiryOf = (token: string): number => {
    const claims = Buffer.from(token.split(".")[1] ?? "", "base64url").toString();
    return (ifValid(() => parseJson(z.object({ exp: z.number() }), claims).exp) ?? 0) * 1000 - EARLY_MS;
  };
  const stored = provider.config?.["id-token"] ?? "";
  const token = expiryOf(stored) > Date.now() ? stored : await (await import("./oidc.ts")).refreshedToken(provider);
  return { token, expiresAt: expiryOf(token) };
}

function clusterInfo({ cluster }: Kubeconfig, ca: string | undefined): object {
  const { extensions, "certificate-authority": _, ...fields } = cluster;
  return {
    ...fields,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    config: extensions.find(({ name }) => name === "client.authentication.k8s.io/exec")?.extension ?? null,
  };
}

function impersonation({
  as,
  "as-uid": uid,
  "as-groups": groups,
  "as-user-extra": extra = {},
}: User): OutgoingHttpHeaders {
  return {
    ...(as && { "impersonate-user": as }),
    ...(uid && { "impersonate-uid": uid }),
    ...(groups.length > 0 && { "impersonate-group": groups }),
    ...Object.fromEntries(
      Object.entries(extra).map(([key, values]) => [`impersonate-extra-${encodeURIComponent(key)}`, values]),
    ),
  };
}
