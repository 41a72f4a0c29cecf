import { GoogleAuth } from "google-auth-library";
import * as z from "zod";
import { systemClock, withDeadline } from "./clock.ts";
import { messageOf } from "./errors.ts";
import { parse } from "./schema.ts";

/** The library itself would go on trying for minutes. */
const DEADLINE_MS = 10_000;
const auth = new GoogleAuth({ scopes: "https://www.googleapis.com/auth/cloud-platform" });

const version = z.object({ payload: z.object({ data: z.base64() }) });
const notFound = z.object({ status: z.literal(404) });

/** The latest version of a secret in Google's Secret Manager. `what` says in an error what it should hold. */
export async function readSecret(name: string, what: string): Promise<string> {
  const request = auth.request({ url: `https://secretmanager.googleapis.com/v1/${name}/versions/latest:access` });
  const { data } = await withDeadline(systemClock, DEADLINE_MS, request).catch((error: unknown) => {
    const cause = notFound.safeParse(error).success ? `no ${what} has been added to it yet` : messageOf(error);
    throw new Error(`cannot read ${name}: ${cause}`);
  });
  return Buffer.from(parse(version, data).payload.data, "base64").toString();
}
