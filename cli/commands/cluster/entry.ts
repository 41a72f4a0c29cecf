import type { Command } from "commander";
import { stringify } from "yaml";
import * as z from "zod";
import { FUNCTIONS } from "../../../functions/registry.ts";
import { InputError, within } from "../../../shared/base/errors.ts";
import { fleetName, parse, parseJson, suggestion } from "../../../shared/base/schema.ts";
import { quote } from "../../../shared/base/text.ts";
import { defaultsOf, watchesOf } from "../../../shared/controller/index.ts";
import type { Kube } from "../../../shared/kube/index.ts";
import { printText, printWarning } from "../../output.ts";
import { type ContextOptions, contextCommand, openContext } from "./context.ts";

type Options = ContextOptions & {
  space?: string;
  joining?: boolean;
  outboundOnly?: boolean;
  function?: string[];
  keys: boolean;
};

const discovery = z.object({ issuer: z.url({ protocol: /^https$/, error: "must be an https URL" }) });
/** Google refuses a key with any other field. Leaving those out also keeps out whatever else the cluster may send. */
const base64url = z
  .string()
  .regex(/^[\w-]+$/)
  .optional();
const keySet = z.object({
  keys: z
    .array(
      z.object({
        kty: z.enum(["RSA", "EC"]),
        ...Object.fromEntries(["alg", "use", "kid", "n", "e", "crv", "x", "y"].map((field) => [field, base64url])),
      }),
    )
    .min(1),
});

/** GKE, EKS and AKS publish their keys, and rotate them. Google then fetches them itself. */
const PUBLISHES_KEYS = /^container\.googleapis\.com$|^oidc\.eks\..*\.amazonaws\.com$|\.oic\.prod-aks\.azure\.com$/;

export function entry(parent: Command): void {
  contextCommand(parent, "entry", "print the entry of Terraform's `clusters` for kubectl's cluster, as YAML", [
    "cluster entry > clusters/prod-a.yaml",
    "cluster entry --context prod-b --space dc1 --joining --function claim-binding > clusters/prod-b.yaml",
  ])
    .option("--space <name>", "the space that it shares with other clusters")
    .option("--joining", "let the others of that space go on until it is imported")
    .option("--outbound-only", "run the functions in its pod, since the cloud cannot reach its API server")
    .option(
      "--function <name...>",
      "the functions to run (default: those that need no settings, and whose CRDs it has)",
    )
    .option("--no-keys", "leave out its signing keys, because its issuer publishes them")
    .action(async (options: Options) => {
      const { space, joining, outboundOnly } = options;
      if (space !== undefined) within("--space", () => parse(fleetName, space));
      const { kube, kubeconfig } = openContext(options);
      const functions = options.function?.map(knownFunction) ?? (await functionsFor(kube));
      const { issuer } = await read(kube, "/.well-known/openid-configuration", discovery);
      const { hostname, pathname } = new URL(issuer);
      const needsKeys = options.keys && !PUBLISHES_KEYS.test(hostname);
      const server = kubeconfig.server.hostname;
      const fields = {
        ...{ context: kubeconfig.context, space, joining, outbound_only: outboundOnly },
        project: hostname === "container.googleapis.com" ? /\/projects\/([^/]+)/.exec(pathname)?.[1] : undefined,
        gke_endpoint: server.endsWith(".gke.goog") ? server : undefined,
        issuer_uri: issuer,
        jwks_json: needsKeys ? JSON.stringify(await read(kube, "/openid/v1/jwks", keySet)) : undefined,
        functions: Object.fromEntries(functions.map((name) => [name, {}])),
      };
      // Terraform reads YAML 1.1, in which a space named `no` would be false.
      printText(stringify(fields, { version: "1.1", lineWidth: 0 }));
    });
}

async function read<T>(kube: Kube, path: string, schema: z.ZodType<T>): Promise<T> {
  const body = await kube.send({ method: "GET", path, accept: "application/json, application/jwk-set+json" });
  return within(`the cluster's ${path}`, () => parseJson(schema, body));
}

function knownFunction(name: string): string {
  const definition = FUNCTIONS.find((each) => each.name === name);
  if (!definition)
    throw new InputError(
      `--function: there is no ${quote(name)}${suggestion(
        name,
        FUNCTIONS.map((each) => each.name),
      )}`,
    );
  if (!defaultsOf(definition)) printWarning(`${name} needs settings: add them to the entry, as docs/${name}.md says`);
  return name;
}

/** Every cluster has Nodes and Namespaces, so only a CRD shows that a function is wanted. */
async function functionsFor(kube: Kube): Promise<string[]> {
  const found: string[] = [];
  for (const definition of FUNCTIONS.filter(defaultsOf)) {
    const [first] = watchesOf(definition, defaultsOf(definition));
    if (first?.resource.group && (await kube.serves(first.resource))) found.push(definition.name);
  }
  if (found.length > 0) return found;
  throw new InputError(
    "the cluster has the CRDs of neither Cluster API's IPAM nor Nephio's: name the functions with --function",
  );
}
