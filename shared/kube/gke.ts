import { GoogleAuth } from "google-auth-library";
import { systemClock, withDeadline } from "../base/clock.ts";
import type { Endpoint } from "./https-transport.ts";
import { agentFor } from "./proxy.ts";

/** Without the second scope RBAC sees the account's numeric id, not its email. */
const SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"];
/** The library itself would go on trying for minutes. */
const SIGN_IN_DEADLINE_MS = 10_000;
const auth = new GoogleAuth({ scopes: SCOPES });

/** A GKE control plane's DNS endpoint, signed in to as this process's Google account. Its certificate is public. */
export async function gkeEndpoint(host: string): Promise<Endpoint> {
  const server = new URL(`https://${host}`);
  const token = await withDeadline(systemClock, SIGN_IN_DEADLINE_MS, auth.getAccessToken());
  return { server, agent: await agentFor(server), headers: { authorization: `Bearer ${token}` }, agentIdentity: host };
}
