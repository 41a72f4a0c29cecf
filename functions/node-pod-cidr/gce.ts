// The one client, by its path: the package's index loads a hundred more, at four times the time and memory.
import { InstancesClient } from "@google-cloud/compute/build/src/v1/instances_client.js";
import { GoogleAuth, PassThroughClient } from "google-auth-library";
import * as z from "zod";
import { systemClock, withDeadline } from "../../shared/base/clock.ts";
import { CloudError, messageOf } from "../../shared/base/errors.ts";
import { shorten } from "../../shared/base/text.ts";
import type { GceInstance } from "./provider-id.ts";
import type { Candidate } from "./range.ts";

const CALL_DEADLINE_MS = 10_000;

/** The client gives gRPC's codes, or the HTTP status where a reply has no error body. */
const KIND_BY_CODE: Record<number, CloudError["kind"]> = {
  5: "missing",
  404: "missing",
  7: "denied",
  16: "denied",
  401: "denied",
  403: "denied",
};
const coded = z.object({ code: z.number() });
const errorBody = /"message":\s*"((?:[^"\\]|\\.)*)"/;

export function connectGce(endpoint: string | undefined): (instance: GceInstance) => Promise<Candidate[]> {
  const url = endpoint === undefined ? undefined : new URL(endpoint);
  const isPlain = url?.protocol === "http:";
  const client = new InstancesClient({
    ...(url && { apiEndpoint: url.hostname, port: Number(url.port) || (isPlain ? 80 : 443) }),
    ...(isPlain && {
      protocol: "http",
      auth: new GoogleAuth({ projectId: "none", authClient: new PassThroughClient() }),
    }),
  });

  const get = async ({ project, zone, name }: GceInstance): Promise<Candidate[]> => {
    // Awaited first, because a call would also report missing credentials as an unhandled rejection.
    await client.initialize();
    // The forwarder's reminders are the retries. The client's own would go on for ten minutes.
    const [vm] = await client.get({ project, zone, instance: name }, { timeout: CALL_DEADLINE_MS, retry: null });
    const interfaces = vm.networkInterfaces ?? [];
    const candidate = (nic: { name?: string | null }, address?: string | null, length?: number | null): Candidate[] =>
      address ? [{ interface: nic.name ?? "", cidr: `${address}/${length ?? ""}` }] : [];
    const external = interfaces.flatMap((nic) =>
      (nic.ipv6AccessConfigs ?? []).flatMap((access) =>
        candidate(nic, access.externalIpv6, access.externalIpv6PrefixLength),
      ),
    );
    return external.length > 0
      ? external
      : interfaces.flatMap((nic) => candidate(nic, nic.ipv6Address, nic.internalIpv6PrefixLength));
  };

  return (instance) =>
    withDeadline(systemClock, CALL_DEADLINE_MS, get(instance)).catch((error: unknown) => {
      const code = coded.safeParse(error).data?.code ?? 0;
      const message = errorBody.exec(messageOf(error))?.[1] ?? messageOf(error);
      // Compute Engine also says 403 for a rate limit.
      const kind = /rate ?limit|quota/i.test(message) ? "unavailable" : (KIND_BY_CODE[code] ?? "unavailable");
      throw new CloudError(kind, `${code}`, `GCE: ${shorten(message, 300)}`);
    });
}
