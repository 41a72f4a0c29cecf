/** Refreshes the token of the `oidc` auth-provider, as kubectl does. It is loaded only when one has expired. */

import { accessSync, constants, realpathSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { OpenIDConnectAuth } from "@kubernetes/client-node/dist/oidc_auth.js";
import fetch from "node-fetch";
import * as openid from "openid-client";
import { parseDocument, visit } from "yaml";
import { InputError, messageOf } from "../../base/errors.ts";
import { readText } from "../../base/files.ts";
import { agentFor } from "../proxy.ts";
import { pemOf } from "./load.ts";
import type { AuthProvider } from "./schema.ts";

type Settings = Record<string, string>;

/** An issuer may accept a refresh token only once, so clusters that share a user must share its refresh. */
const refreshing = new Map<string, Promise<string>>();

export function refreshedToken({ config = {}, file = "" }: AuthProvider): Promise<string> {
  const used = config["refresh-token"] ?? "";
  const running = refreshing.get(used) ?? refresh(config, file).finally(() => refreshing.delete(used));
  refreshing.set(used, running);
  return running;
}

async function refresh(before: Settings, file: string): Promise<string> {
  try {
    const missing = ["refresh-token", "idp-issuer-url", "client-id"].find((key) => !before[key]);
    if (missing) throw new Error(`it has no ${missing}`);
    // A new refresh token that cannot be saved would leave kubectl with a void one.
    for (const path of [file, dirname(realpathSync(file))]) accessSync(path, constants.W_OK);
    // The library refreshes only a token that is there, and whose time is up.
    const config: Settings = { ...before, "id-token": "expired" };
    const user = { name: "", authProvider: { name: "oidc", config } };
    await new OpenIDConnectAuth().applyAuthentication(user, { headers: {} }, await issuerOf(before));
    save(file, before, config);
    return config["id-token"] ?? "";
  } catch (error) {
    const cause = error instanceof openid.ResponseBodyError ? `the issuer says ${error.error}` : messageOf(error);
    throw new InputError(`auth-provider: its id-token has expired, and cannot be refreshed: ${cause}`);
  }
}

/** The library's own client leaves out the client secret, the issuer's certificate authority and the proxy. */
async function issuerOf(settings: Settings): Promise<Parameters<OpenIDConnectAuth["applyAuthentication"]>[2]> {
  const url = new URL(settings["idp-issuer-url"] ?? "");
  const ca = pemOf(settings, "idp-certificate-authority");
  const send: openid.CustomFetch = async (to, { method, headers, body, signal }) => {
    const agent = await agentFor(new URL(to), { ca });
    try {
      const answer = await fetch(to, { method, headers, body: body?.toString(), signal, agent, redirect: "manual" });
      return new Response(await answer.text(), { status: answer.status, headers: [...answer.headers] });
    } finally {
      agent.destroy();
    }
  };
  const issuer = await openid.discovery(url, settings["client-id"] ?? "", settings["client-secret"], undefined, {
    [openid.customFetch]: send,
    execute: url.protocol === "http:" ? [openid.allowInsecureRequests] : [],
  });
  return {
    async refresh(used: string) {
      const { id_token, refresh_token = used } = await openid.refreshTokenGrant(issuer, used);
      if (!id_token) throw new Error("the issuer sent no id_token");
      return { id_token, refresh_token, expires_at: 0 };
    },
  };
}

/** Changes the two tokens and nothing else. The rename keeps a full disk from leaving half a kubeconfig. */
function save(file: string, before: Settings, after: Settings): void {
  const [path, document] = [realpathSync(file), parseDocument(readText(file), { version: "1.1", uniqueKeys: false })];
  visit(document, {
    Map(_, settings) {
      if (settings.get("refresh-token") !== before["refresh-token"]) return;
      for (const key of ["id-token", "refresh-token"]) settings.set(key, after[key]);
    },
  });
  writeFileSync(`${path}.${process.pid}`, document.toString({ lineWidth: 0 }), { mode: 0o600, flush: true });
  renameSync(`${path}.${process.pid}`, path);
}
