/** From a kubeconfig to the connection and the headers of a request. */
import { createHash } from "node:crypto";
import type { OutgoingHttpHeaders } from "node:http";
import { InputError, ifValid, within } from "../../base/errors.ts";
import { readText } from "../../base/files.ts";
import type { Endpoint, EndpointSource } from "../https-transport.ts";
import { agentFor } from "../proxy.ts";
import { type Credential, runPlugin } from "./exec.ts";
import { type Kubeconfig, type KubeconfigChoice, loadKubeconfig } from "./load.ts";
import type { User } from "./schema.ts";

/** Each call reads the files afresh, so that a rotated token or certificate is picked up. */
export function kubeconfigEndpoints(choice: KubeconfigChoice): EndpointSource {
  let kept: { from: string; credential: Credential } | undefined;

  /** A sign-in may need a person, so its result is kept until it expires or the server refuses it. */
  const signIn = async (config: Kubeconfig, ca: string | undefined, wasRefused: boolean): Promise<Credential> => {
    const from = JSON.stringify(config);
    if (wasRefused || kept?.from !== from || Date.now() >= (kept.credential.expiresAt ?? Number.POSITIVE_INFINITY)) {
      const { user } = config;
      kept = { from, credential: await (user.exec ? runPlugin(user.exec, clusterInfo(config, ca)) : oidcToken(user)) };
    }
    return kept.credential;
  };

  return async (wasRefused): Promise<Endpoint> => {
    const config = loadKubeconfig(choice);
    const { server, cluster, user } = config;
    const ca = pemOf(cluster, "certificate-authority");
    let credential: Credential = {};
    // kubectl sends no credentials over plain HTTP, and runs no plugin for a user that has others.
    if (server.protocol === "https:") {
      credential = { token: tokenOf(user), cert: pemOf(user, "client-certificate"), key: pemOf(user, "client-key") };
      if ((user.exec || user["auth-provider"]) && !credential.token && !credential.cert && !user.username)
        credential = await signIn(config, ca, wasRefused);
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

/** The contents of a field that names a file, or of its `-data` twin. */
function pemOf(entry: Record<string, unknown>, field: string): string | undefined {
  const [path, data] = [entry[field], entry[`${field}-data`]];
  if (typeof data === "string") return Buffer.from(data, "base64").toString();
  return typeof path === "string" ? within(field, () => readText(path)) : undefined;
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

async function oidcToken(user: User): Promise<Credential> {
  const { OpenIDConnectAuth } = await import("@kubernetes/client-node/dist/oidc_auth.js");
  const headers: OutgoingHttpHeaders = {};
  await new OpenIDConnectAuth().applyAuthentication({ name: "", authProvider: user["auth-provider"] }, { headers });
  if (typeof headers.Authorization === "string") return { token: headers.Authorization.replace("Bearer ", "") };
  throw new InputError("auth-provider: oidc has no id-token that is valid or can be refreshed");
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
