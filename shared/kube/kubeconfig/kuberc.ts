/** kubectl's preferences file, of which only the policy on exec plugins concerns us. */

import { accessSync, constants, existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join, normalize, sep } from "node:path";
import { parseAllDocuments } from "yaml";
import * as z from "zod";
import { InputError, within } from "../../base/errors.ts";
import { readText } from "../../base/files.ts";
import { parse } from "../../base/schema.ts";
import { quote } from "../../base/text.ts";
import { withinYamlLimits } from "../../base/yaml-limits.ts";

const preference = z.object({ apiVersion: z.literal("kubectl.config.k8s.io/v1beta1"), kind: z.literal("Preference") });
/** kubectl 1.35 calls the field `name`, and later releases `command`. */
const entry = z
  .object({ command: z.string().optional(), name: z.string().optional() })
  .transform(({ command, name }) => command || name)
  .pipe(z.string("needs a command").min(1, "needs a command"));
const policy = z
  .object({
    credentialPluginPolicy: z.enum(["", "AllowAll", "DenyAll", "Allowlist"]).nullish(),
    credentialPluginAllowlist: z.array(entry).min(1, "is empty").nullish(),
  })
  .refine(
    (each) => (each.credentialPluginPolicy === "Allowlist") === Boolean(each.credentialPluginAllowlist),
    "credentialPluginPolicy: Allowlist and credentialPluginAllowlist go together",
  );

/** Throws an InputError if the user's kuberc forbids this plugin, or has a policy that cannot be read. */
export function requirePermitted(command: string): void {
  const { KUBERC, KUBECTL_KUBERC } = process.env;
  const file = KUBERC || join(homedir(), ".kube", "kuberc");
  if (KUBERC === "off" || KUBECTL_KUBERC?.toLowerCase() === "false" || (!KUBERC && !existsSync(file))) return;
  within(`kuberc ${file}`, () => {
    const documents = parseAllDocuments(withinYamlLimits(readText(file), file), { version: "1.1", logLevel: "error" });
    if (documents.some(({ errors }) => errors.length > 0)) throw new InputError("is not YAML");
    const own = documents.map((document) => document.toJS()).find((each) => preference.safeParse(each).success);
    const { credentialPluginPolicy: kind, credentialPluginAllowlist: allowed } = parse(policy, own ?? {});
    if (kind === "DenyAll" || allowed?.every((each) => pathOf(each) !== pathOf(command)))
      throw new InputError(`credentialPluginPolicy: ${kind} forbids the exec plugin ${quote(command)}`);
  });
}

/** An entry allows a plugin if both lead to the same file by way of PATH. Like kubectl, this follows no link. */
function pathOf(command: string): string {
  const folders = command.includes(sep) ? [] : (process.env.PATH ?? "").split(delimiter);
  return folders.map((folder) => join(folder, command)).find(isExecutable) ?? normalize(command);
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
