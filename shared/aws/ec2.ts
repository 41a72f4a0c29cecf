/** The EC2 SDK, loaded at the first call. */

import type { EC2ClientConfig } from "@aws-sdk/client-ec2";
import * as z from "zod";
import { lazily } from "../base/coalesce.ts";
import { CloudError } from "../base/errors.ts";
import { readAwsError } from "./errors.ts";
import type * as Sdk from "./sdk.ts";

/** For a call and the SDK's two retries of it. */
const CALL_DEADLINE_MS = 10_000;

/** EC2 refuses a call whose filters have more values than this, all filters together. */
export const MOST_FILTER_VALUES = 200;

export const awsRegion = z.string().regex(/^[a-z]{2,4}(-[a-z]+)+-\d+$/, "must be a region such as eu-central-1");

export const awsAccessFields = {
  roleArn: z
    .string()
    .regex(/^arn:aws[-a-z]*:iam::\d{12}:role\/.+$/, "must be the ARN of an IAM role")
    .optional(),
  audience: z.string().min(1).default("ipledger"),
};

export interface AwsAccess {
  region: string;
  roleArn?: string;
  audience: string;
}

export interface Ec2Session {
  sdk: typeof Sdk;
  client: Sdk.EC2Client;
  options: { abortSignal: AbortSignal };
}

/** Runs one call under its deadline. Whatever goes wrong comes out as a CloudError. */
export type CallEc2 = <T>(call: (session: Ec2Session) => Promise<T>) => Promise<T>;

export function connectEc2(access: AwsAccess): CallEc2 {
  const load = lazily(async () => {
    // The version is bounded in package.json, so on Node 20 this would only be eight lines of noise in a JSON log.
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
    const sdk = await import("./sdk.ts");
    return { sdk, client: new sdk.EC2Client({ region: access.region, credentials: await credentialsFor(access) }) };
  });
  return async (call) => {
    try {
      return await call({ ...(await load()), options: { abortSignal: AbortSignal.timeout(CALL_DEADLINE_MS) } });
    } catch (error) {
      if (error instanceof CloudError) throw error;
      const { name, message, status, isTransient } = readAwsError(error);
      const isDenied = status === 401 || status === 403 || name === "CredentialsProviderError";
      const kind = isDenied ? "denied" : isTransient ? "unavailable" : "refused";
      // What follows "Encoded" is a kilobyte that differs every time, and would make each report a new one.
      throw new CloudError(kind, name, `EC2: ${name}: ${message.split(" Encoded authorization")[0]}`);
    }
  };
}

/** Undefined leaves it to the SDK's usual chain. */
async function credentialsFor({ roleArn, ...rest }: AwsAccess): Promise<EC2ClientConfig["credentials"]> {
  return roleArn ? (await import("./web-identity.ts")).webIdentity({ roleArn, ...rest }) : undefined;
}

/** Follows `NextToken` to the end. A page may be empty and still not be the last. */
export async function allPages<Page extends { NextToken?: string }>(
  fetchPage: (token: string | undefined) => Promise<Page>,
): Promise<Page[]> {
  const pages = [await fetchPage(undefined)];
  for (let token = pages[0]?.NextToken; token; token = pages.at(-1)?.NextToken) pages.push(await fetchPage(token));
  return pages;
}
