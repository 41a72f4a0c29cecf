/** Describes a cluster that no config names yet, as an entry of Terraform's `clusters`. */

import * as z from "zod";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError, within } from "../../shared/base/errors.ts";
import { fleetName, parse, parseJson, suggestion } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import { defaultsOf, type FunctionDefinition, watchesOf } from "../../shared/controller/index.ts";
import { HttpsTransport } from "../../shared/kube/https-transport.ts";
import { Kube } from "../../shared/kube/index.ts";
import { endpointsFrom } from "../../shared/kube/kubeconfig/endpoint.ts";
import { type Kubeconfig, type KubeconfigChoice, loadKubeconfig } from "../../shared/kube/kubeconfig/load.ts";
import type { Outcome } from "../operation.ts";

export interface EntryInput extends KubeconfigChoice {
  space?: string;
  joining?: boolean;
  outboundOnly?: boolean;
  function?: string[];
  keys: boolean;
}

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

export async function terraformEntry(input: EntryInput): Promise<Outcome<object>> {
  const { space, joining, outboundOnly } = input;
  if (space !== undefined) within("--space", () => parse(fleetName, space));
  const kubeconfig = loadKubeconfig(input);
  const kube = clientFor(kubeconfig);
  const functions = input.function?.map(knownFunction) ?? (await functionsFor(kube));
  const { issuer } = await read(kube, "/.well-known/openid-configuration", discovery);
  const [{ hostname, pathname }, server] = [new URL(issuer), kubeconfig.server.hostname];
  const needsKeys = input.keys && !PUBLISHES_KEYS.test(hostname);
  const result = {
    ...{ context: kubeconfig.context, space, joining, outbound_only: outboundOnly },
    project: hostname === "container.googleapis.com" ? /\/projects\/([^/]+)/.exec(pathname)?.[1] : undefined,
    gke_endpoint: server.endsWith(".gke.goog") ? server : undefined,
    issuer_uri: issuer,
    jwks_json: needsKeys ? JSON.stringify(await read(kube, "/openid/v1/jwks", keySet)) : undefined,
    functions: Object.fromEntries(functions.map(({ name }) => [name, {}])),
  };
  const unset = functions.filter((each) => !defaultsOf(each));
  return {
    result,
    warnings: unset.map(({ name }) => `${name} needs settings: add them to the entry, as docs/${name}.md says`),
  };
}

export function clientFor(kubeconfig: Kubeconfig): Kube {
  const endpoints = endpointsFrom(() => kubeconfig);
  return new Kube(new HttpsTransport(endpoints, systemClock), systemClock);
}

async function read<T>(kube: Kube, path: string, schema: z.ZodType<T>): Promise<T> {
  const body = await kube.send({ method: "GET", path, accept: "application/json, application/jwk-set+json" });
  return within(`the cluster's ${path}`, () => parseJson(schema, body));
}

function knownFunction(name: string): FunctionDefinition {
  const [definition, names] = [FUNCTIONS.find((each) => each.name === name), FUNCTIONS.map((each) => each.name)];
  if (!definition) throw new InputError(`--function: there is no ${quote(name)}${suggestion(name, names)}`);
  return definition;
}

/** Every cluster has Nodes and Namespaces, so only a CRD shows that a function is wanted. */
async function functionsFor(kube: Kube): Promise<FunctionDefinition[]> {
  const found: FunctionDefinition[] = [];
  for (const definition of FUNCTIONS.filter((each) => defaultsOf(each))) {
    const [first] = watchesOf(definition, defaultsOf(definition));
    if (first?.resource.group && (await kube.serves(first.resource))) found.push(definition);
  }
  if (found.length > 0) return found;
  throw new InputError(
    "the cluster has the CRDs of neither Cluster API's IPAM nor Nephio's: name the functions with --function",
  );
}
