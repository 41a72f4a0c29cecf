/** Runs a kubeconfig's exec plugin, as kubectl does. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { isatty } from "node:tty";
import pLimit from "p-limit";
import * as z from "zod";
import { InputError, messageOf, within } from "../../base/errors.ts";
import { parse, parseJson } from "../../base/schema.ts";
import { requirePermitted } from "./kuberc.ts";
import type { Exec } from "./schema.ts";

const GROUP = "client.authentication.k8s.io";
/**
 * Long enough for a person to sign in with a browser. Without a limit, a plugin that hangs would stop its cluster for
 * good.
 */
const LONGEST_SIGN_IN_MS = 5 * 60_000;
/** Plugins that may ask something run one at a time, since they share the terminal. */
const onTheTerminal = pLimit(1);

export interface Credential {
  token?: string;
  cert?: string;
  key?: string;
  /** Undefined for one that is good until the server refuses it. */
  expiresAt?: number;
}

const plugin = z.object({
  apiVersion: z.enum([`${GROUP}/v1`, `${GROUP}/v1beta1`]),
  command: z.string(),
  interactiveMode: z.enum(["Never", "IfAvailable", "Always"]),
});

const status = z
  .object({
    expirationTimestamp: z.iso.datetime({ offset: true }).nullish(),
    token: z.string().optional(),
    clientCertificateData: z.string().optional(),
    clientKeyData: z.string().optional(),
  })
  .refine((each) => !each.clientCertificateData === !each.clientKeyData, "has a certificate or a key, but not both")
  .refine((each) => each.token || each.clientCertificateData, "has neither a token nor a certificate");

/** `cluster` is what the plugin is told if it has `provideClusterInfo`. */
export async function runPlugin(exec: Exec, cluster: object): Promise<Credential> {
  const mode = exec.interactiveMode ?? (exec.apiVersion === `${GROUP}/v1beta1` ? "IfAvailable" : undefined);
  const { apiVersion, command, interactiveMode } = within("exec", () =>
    parse(plugin, { ...exec, interactiveMode: mode }),
  );
  requirePermitted(command);
  const interactive = interactiveMode !== "Never" && isatty(0);
  if (interactiveMode === "Always" && !interactive)
    throw new InputError("exec: interactiveMode: is Always, and standard input is no terminal");
  const spec = { interactive, cluster: exec.provideClusterInfo ? cluster : undefined };
  const env = {
    ...process.env,
    ...Object.fromEntries(exec.env.map(({ name, value }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion, kind: "ExecCredential", spec }),
  };

  const run = async (): Promise<string> => {
    // Its prompts go to standard error, where the person must see them.
    const child = spawn(command, exec.args, {
      env,
      stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
      signal: AbortSignal.timeout(LONGEST_SIGN_IN_MS),
    });
    const [output] = await Promise.all([text(child.stdout), once(child, "close")]).catch((error: unknown) => {
      throw new Error(
        `exec: cannot run ${command}: ${messageOf(error)}${exec.installHint ? `. ${exec.installHint}` : ""}`,
      );
    });
    if (child.exitCode !== 0) throw new Error(`exec: ${command} ended with ${child.exitCode ?? child.signalCode}`);
    return output;
  };
  const output = await (interactive ? onTheTerminal(run) : run());
  const answer = z.object({ apiVersion: z.literal(apiVersion), kind: z.literal("ExecCredential"), status });
  const got = within(`exec: the output of ${command}`, () => parseJson(answer, output)).status;
  const expiresAt = got.expirationTimestamp ? Date.parse(got.expirationTimestamp) : undefined;
  return { token: got.token, cert: got.clientCertificateData, key: got.clientKeyData, expiresAt };
}
