/** Which config an operation works by, and which of its clusters it is about. */

import { resolve } from "node:path";
import { FUNCTIONS } from "../functions/registry.ts";
import { InputError } from "../shared/base/errors.ts";
import { suggestion } from "../shared/base/schema.ts";
import { quote } from "../shared/base/text.ts";
import { type ClusterConfig, type Config, parseConfig, readConfig } from "../shared/host/config.ts";
import { loadKubeconfig } from "../shared/kube/kubeconfig/load.ts";

export interface FleetOptions {
  config?: string;
  kubeconfig?: string;
  context?: string;
  cluster?: string;
}

/** Without a config these run, since they need no settings. */
const DEFAULT_FUNCTIONS = ["claim-binding", "prefix-allocation"];

export interface Selection {
  config: Config;
  /** The clusters to act on. The others still count as members of their spaces. */
  clusters: ClusterConfig[];
}

/** Without a config, the ledger is in `folder`. */
export function select(options: FleetOptions, folder: string): Selection {
  const config =
    options.config === undefined ? configFromKubectl(options, folder) : readConfig(options.config, FUNCTIONS);
  const clusters = config.clusters.filter(({ name }) => options.cluster === undefined || name === options.cluster);
  const [only, ...more] = clusters;
  if (!only) {
    const known = suggestion(
      options.cluster ?? "",
      config.clusters.map(({ name }) => name),
    );
    throw new InputError(`the config has no cluster ${quote(options.cluster ?? "")}${known}`);
  }
  if (options.kubeconfig || options.context) {
    if (more.length > 0) throw new InputError("--kubeconfig and --context are for one cluster: add --cluster NAME");
    only.kubeconfigSecret = undefined;
    if (options.kubeconfig)
      Object.assign(only, { kubeconfig: resolve(options.kubeconfig), gkeEndpoint: undefined, context: undefined });
    if (options.context) only.context = options.context;
  }
  return { config, clusters };
}

function configFromKubectl(options: FleetOptions, folder: string): Config {
  const kubeconfig = loadKubeconfig(options);
  const derived = kubeconfig.clusterName
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(-63)
    .replace(/^-|-$/g, "");
  const functions = Object.fromEntries(
    FUNCTIONS.filter(({ name }) => DEFAULT_FUNCTIONS.includes(name)).map(({ name }) => [name, {}]),
  );
  // Pinned, or `kubectl config use-context` in another terminal would turn a running process to another cluster.
  const clusters = [{ name: options.cluster ?? (derived || "default"), context: kubeconfig.context, functions }];
  return parseConfig(JSON.stringify({ clusters }), FUNCTIONS, "the command line", folder);
}

/** Where a cluster's API server is. Fails now, with the cause, if its kubeconfig cannot be used. */
export async function serverOf(cluster: ClusterConfig): Promise<string> {
  if (cluster.gkeEndpoint) return `https://${cluster.gkeEndpoint}`;
  if (cluster.kubeconfigSecret) return `the cluster in ${cluster.kubeconfigSecret}`;
  return loadKubeconfig(cluster)
    .server.href.replace(/\/$/, "")
    .replace(/\/\/.*@/, "//");
}
