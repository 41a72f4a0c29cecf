import { GoogleAuth } from "google-auth-library";
import * as z from "zod";
import { systemClock, withDeadline } from "../../base/clock.ts";
import { messageOf, within } from "../../base/errors.ts";
import { parse } from "../../base/schema.ts";
import { type Kubeconfig, kubeconfigIn, selfContained } from "./load.ts";

/** The library itself would go on trying for minutes. */
const DEADLINE_MS = 10_000;
const auth = new GoogleAuth({ scopes: "https://www.googleapis.com/auth/cloud-platform" });

const version = z.object({ payload: z.object({ data: z.base64() }) });
const notFound = z.object({ status: z.literal(404) });

/** The latest version of a secret in Google's Secret Manager, which is named `projects/PROJECT/secrets/SECRET`. */
export async function kubeconfigInSecret(name: string): Promise<Kubeconfig> {
  const request = auth.request({ url: `https://secretmanager.googleapis.com/v1/${name}/versions/latest:access` });
  const { data } = await withDeadline(systemClock, DEADLINE_MS, request).catch((error: unknown) => {
    const cause = notFound.safeParse(error).success ? "no kubeconfig has been added to it yet" : messageOf(error);
    throw new Error(`cannot read ${name}: ${cause}`);
  });
  const text = Buffer.from(parse(version, data).payload.data, "base64").toString();
  return within(name, () => selfContained(kubeconfigIn(text)));
}
