/** The one config schema of the CLI, the forwarder and the functions. docs/config.md is its reference. */

import { dirname, resolve } from "node:path";
import { type Document, isMap, isNode, isScalar, LineCounter, parseDocument } from "yaml";
import * as z from "zod";
import { InputError } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { describeIssue, fleetName, plainMessages, secretName, suggestion, typedObject } from "../base/schema.ts";
import { withinYamlLimits } from "../base/yaml-limits.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import type { ClusterShape } from "../ledger/index.ts";
import { netBoxConfig } from "../netbox/config.ts";
import { postgresConfig } from "../postgres/config.ts";

/** What a process must know of every function, even of those whose code it does not load. */
export type Outline = Pick<FunctionDefinition, "name" | "holds" | "isOnByDefault" | "switches">;
export type Registry = readonly (Outline & Pick<FunctionDefinition, "config" | "independentPools">)[];

const MOST_CONFIG_BYTES = 1024 * 1024;
/** Every cluster of a fleet may refer to one anchor, and the library's own limit is 100. Aliases of aliases multiply. */
const MOST_USES_OF_AN_ANCHOR = 100_000;

const text = z.string().min(1, "is empty");

const ledger = typedObject({
  path: text.optional(),
  firestore: typedObject({ project: text, database: text.default("(default)") }).optional(),
  postgres: postgresConfig.optional(),
  // Thirteen months: the same day of last year is still there when an audit asks for it.
  historyDays: z.int().min(31).max(36_500).default(396),
}).refine(
  ({ path, firestore, postgres }) => [path, firestore, postgres].filter(Boolean).length <= 1,
  "set only one of path, firestore and postgres",
);

const namespace = z.string().regex(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/, "is not the name of a namespace");

const discover = typedObject({
  matchLabels: z.record(text, z.string("must be text: put quotes around it")).default({}),
  namespaces: z.array(namespace).min(1, "is empty: leave it out to take every namespace").optional(),
});

function clusterSchema(registry: Registry) {
  const functions = registry.map((each) => [each.name, settingsOf(each)] as const);
  return typedObject({
    name: fleetName,
    kubeconfig: text.optional(),
    context: text.optional(),
    kubeconfigSecret: secretName.optional(),
    gkeEndpoint: z
      .string()
      .regex(/^[-a-z0-9.]+\.gke\.goog$/, "must be a host name that ends in .gke.goog")
      .optional(),
    space: fleetName.optional(),
    allowedSpaces: z.array(fleetName).default([]),
    joining: z.boolean().default(false),
    discover: z.preprocess((value) => value ?? {}, discover).optional(),
    topic: z
      .string()
      .regex(/^projects\/[^/]+\/topics\/[^/]+$/, "must be projects/PROJECT/topics/TOPIC")
      .optional(),
    functions: typedObject(Object.fromEntries(functions)).refine(
      (named) => Object.values(named).some((settings) => settings !== false),
      "names no function",
    ),
  })
    .refine(({ kubeconfig, gkeEndpoint }) => !(kubeconfig && gkeEndpoint), "set kubeconfig or gkeEndpoint, not both")
    .refine(
      ({ kubeconfigSecret, kubeconfig, context, gkeEndpoint }) =>
        !(kubeconfigSecret && (kubeconfig || context || gkeEndpoint)),
      "kubeconfigSecret takes the place of kubeconfig, context and gkeEndpoint",
    )
    .transform((cluster) => {
      const enabled = withDefaults(cluster.functions, registry);
      const scopes = registry.flatMap(({ name, holds }) =>
        name in enabled && holds !== "nothing" ? [[name, holds] as const] : [],
      );
      const switchedOff = Object.keys(cluster.functions).filter((name) => !(name in enabled));
      const switchedOn = registry.flatMap(({ name, switches = [] }) =>
        switches.filter((key) => Object(enabled[name])[key] === true),
      );
      const space = cluster.space ?? cluster.name;
      return { ...cluster, space, functions: enabled, switchedOff, switchedOn, scopes: Object.fromEntries(scopes) };
    })
    .refine(({ discover, scopes }) => !discover || Object.values(scopes).includes("in-cluster-space"), {
      path: ["discover"],
      error: "needs in-use, or another function that has addresses in the cluster's space",
      when: ({ issues }) => issues.length === 0,
    });
}

/** `claim-binding:` with nothing after it means the same as `claim-binding: {}`. */
function settingsOf({ config, isOnByDefault }: Registry[number]): z.ZodType {
  if (!isOnByDefault) return z.preprocess((value) => value ?? {}, config).optional();
  const settings = z.union([z.literal(false), config], "must be {} to run it, or false to switch it off");
  return z.preprocess((value) => (value === true ? {} : (value ?? {})), settings).optional();
}

/** The settings of each function that runs. */
function withDefaults(named: Record<string, unknown>, registry: Registry): Record<string, unknown> {
  const scopes = registry.flatMap(({ name, holds }) => (named[name] ? [holds] : []));
  const defaults = registry.filter(({ isOnByDefault, holds }) => isOnByDefault && scopes.includes(holds));
  const added = defaults.flatMap(({ name }): [string, unknown][] => (name in named ? [] : [[name, {}]]));
  return Object.fromEntries([...Object.entries(named), ...added].filter(([, settings]) => settings !== false));
}

export function configSchema(registry: Registry) {
  return typedObject({
    ledger: z.preprocess((value) => value ?? {}, ledger),
    logLevel: z.enum(["debug", "info", "warning", "error"]).default("info"),
    logProject: text.optional(),
    clusters: z.array(clusterSchema(registry)).min(1, "names no cluster"),
    netbox: z.array(netBoxConfig).default([]),
  }).superRefine(({ clusters, netbox }, context) => {
    const spaces = [...new Set(clusters.flatMap(({ space, allowedSpaces }) => [space, ...allowedSpaces]))];
    for (const [i, { space }] of netbox.entries()) {
      const refuse = (message: string): void =>
        context.addIssue({ code: "custom", path: ["netbox", i, "space"], message });
      if (!spaces.includes(space)) refuse(`no cluster is in space "${space}"${suggestion(space, spaces)}`);
      else if (netbox.findIndex((other) => other.space === space) < i)
        refuse(`"${space}" has an entry already: list all its prefixes there`);
    }
    for (const [i, cluster] of clusters.entries()) {
      for (const { name, independentPools } of registry.filter(({ name }) => name in cluster.functions)) {
        const first = clusters.find((other) => other.space === cluster.space && name in other.functions) ?? cluster;
        if (independentPools?.(cluster.functions[name]) === independentPools?.(first.functions[name])) continue;
        const message = `must be as for cluster ${first.name}, which is in the same space`;
        context.addIssue({ code: "custom", path: ["clusters", i, "functions", name, "independentPools"], message });
      }
      if (clusters.findIndex((other) => other.name === cluster.name) === i) continue;
      context.addIssue({ code: "custom", path: ["clusters", i, "name"], message: `"${cluster.name}" is used twice` });
    }
  });
}

export type Config = z.infer<ReturnType<typeof configSchema>>;
export type ClusterConfig = Config["clusters"][number] & Pick<ClusterShape, "discoveredEpoch">;

export function readConfig(file: string, registry: Registry): Config {
  return parseConfig(readText(file), registry, file, dirname(resolve(file)));
}

/** Reads YAML or JSON. `source` names it in errors, and its paths are relative to `folder`. */
export function parseConfig(source: string, registry: Registry, sourceName: string, folder: string): Config {
  if (source.length > MOST_CONFIG_BYTES) throw new InputError(`${sourceName}: is larger than 1 MiB`);
  const lineCounter = new LineCounter();
  const document = parseDocument(withinYamlLimits(source, sourceName), {
    lineCounter,
    prettyErrors: false,
    merge: true,
    logLevel: "error",
  });
  const at = (offset: number): string => `${sourceName}:${lineCounter.linePos(offset).line}`;
  const [problem] = document.errors;
  if (problem) throw new InputError(`${at(problem.pos[0])}: ${problem.message}`);
  const result = configSchema(registry).safeParse(plainValue(document, sourceName) ?? {}, plainMessages);
  if (!result.success) {
    throw new InputError(
      result.error.issues.map((issue) => `${at(offsetOf(document, issue))}: ${describeIssue(issue)}`).join("\n"),
    );
  }
  const config = result.data;
  if (config.ledger.postgres) config.ledger.postgres.urlFile &&= resolve(folder, config.ledger.postgres.urlFile);
  else if (!config.ledger.firestore) config.ledger.path = resolve(folder, config.ledger.path ?? ".ipledger");
  for (const cluster of config.clusters) cluster.kubeconfig &&= resolve(folder, cluster.kubeconfig);
  for (const entry of config.netbox) entry.tokenFile &&= resolve(folder, entry.tokenFile);
  return config;
}

export function plainValue(document: Document, sourceName: string): unknown {
  try {
    return document.toJS({ maxAliasCount: MOST_USES_OF_AN_ANCHOR });
  } catch (error) {
    // An alias without its anchor, or so many aliases that they would exhaust memory.
    throw error instanceof Error ? new InputError(`${sourceName}: ${error.message}`) : error;
  }
}

/** Where the key that an issue is about stands or, if it is missing, the nearest thing around it. */
function offsetOf(document: Document, issue: z.core.$ZodIssue): number {
  const path = issue.code === "unrecognized_keys" ? [...issue.path, ...issue.keys.slice(0, 1)] : issue.path;
  for (let depth = path.length; depth > 0; depth--) {
    const parent = document.getIn(path.slice(0, depth - 1), true);
    const node = isMap(parent)
      ? parent.items.find(({ key }) => isScalar(key) && key.value === path[depth - 1])?.key
      : document.getIn(path.slice(0, depth), true);
    if (isNode(node) && node.range) return node.range[0];
  }
  return 0;
}
