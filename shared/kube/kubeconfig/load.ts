/** Finds the cluster and the user of a context, by kubectl's rules. */
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve, sep } from "node:path";
import { type Document, parseDocument } from "yaml";
import { InputError, within } from "../../base/errors.ts";
import { readText } from "../../base/files.ts";
import { parse, suggestion } from "../../base/schema.ts";
import { quote } from "../../base/text.ts";
import { withinYamlLimits } from "../../base/yaml-limits.ts";
import { type Cluster, type KubeconfigFile, kubeconfigFile, type User } from "./schema.ts";

export interface KubeconfigChoice {
  kubeconfig?: string;
  context?: string;
}

export interface Kubeconfig {
  context: string;
  clusterName: string;
  server: URL;
  cluster: Cluster;
  user: User;
}

const POD_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Reads the file given, else those in `KUBECONFIG`, else `~/.kube/config`, else the pod's own account. */
export function loadKubeconfig({ kubeconfig, context }: KubeconfigChoice): Kubeconfig {
  if (kubeconfig && !existsSync(kubeconfig)) throw new InputError(`kubeconfig ${kubeconfig} does not exist`);
  const usual = (process.env.KUBECONFIG || join(homedir(), ".kube", "config")).split(delimiter);
  const paths = kubeconfig ? [kubeconfig] : usual.filter((path) => existsSync(path));
  const files = paths.map((path) => within(`kubeconfig ${path}`, () => readFile(path)));
  if (files.some(({ clusters, contexts }) => clusters.length + contexts.length > 0))
    return within(`kubeconfig ${paths.join(", ")}`, () => chosenIn(files, context));
  if (!kubeconfig && process.env.KUBERNETES_SERVICE_HOST) return chosenIn([ofThisPod()], undefined);
  if (paths.length > 0) throw new InputError(`kubeconfig ${paths.join(", ")} names no cluster`);
  throw new InputError(`no kubeconfig at ${usual.join(" or ")}: pass --kubeconfig, or try "ipledger demo"`);
}

/** The current context of a kubeconfig that is no file. */
export function kubeconfigIn(text: string): Kubeconfig {
  return chosenIn([parseFile(text)], undefined);
}

/** Fields that make whoever uses a kubeconfig run a program, or send the contents of a file to its server. */
const REACHING_OUT = [
  "exec",
  "auth-provider",
  "tokenFile",
  "certificate-authority",
  "client-certificate",
  "client-key",
];

const AS_DEPLOYED =
  'a deployed function runs no program and reads no file. "ipledger cluster kubeconfig" prints one that it accepts';

/** A process holds the tokens of other clusters, so one cluster's kubeconfig must not be able to get at them. */
export function selfContained(config: Kubeconfig, why = AS_DEPLOYED): Kubeconfig {
  const fields: Record<string, unknown> = { ...config.cluster, ...config.user };
  const found = REACHING_OUT.find((field) => fields[field]);
  if (found) throw new InputError(`kubeconfig: ${found}: ${why}`);
  return config;
}

function parseFile(text: string): KubeconfigFile {
  const document = parseDocument(withinYamlLimits(text, "kubeconfig"), {
    version: "1.1",
    uniqueKeys: false,
    logLevel: "error",
  });
  // A YAML error's own message quotes the file, tokens and all.
  for (const { linePos, code } of document.errors)
    throw new InputError(`line ${linePos?.[0].line}: is not YAML (${code})`);
  const file = parse(kubeconfigFile, plainOf(document));
  for (const list of ["clusters", "users", "contexts"] as const) {
    const twice = file[list].map(({ name }) => name).find((name, i, names) => names.indexOf(name) < i);
    if (twice !== undefined) throw new InputError(`${list}: has the name ${quote(twice)} twice`);
  }
  return file;
}

function readFile(path: string): KubeconfigFile {
  const file = parseFile(readText(path));
  const beside = (relative: string): string => resolve(dirname(path), relative);
  for (const { cluster } of file.clusters)
    cluster["certificate-authority"] &&= beside(cluster["certificate-authority"]);
  for (const { user } of file.users) {
    for (const field of ["client-certificate", "client-key", "tokenFile"] as const) user[field] &&= beside(user[field]);
    if (user["auth-provider"]) user["auth-provider"].file = path;
    // A command without a folder is looked up in PATH.
    if (user.exec?.command?.includes(sep)) user.exec.command = beside(user.exec.command);
  }
  return file;
}

function plainOf(document: Document): unknown {
  try {
    return document.toJS();
  } catch {
    // The library's message names the alias, which is most likely a password.
    throw new InputError("has a YAML alias without its anchor: put quotes around a value that begins with *");
  }
}

function ofThisPod(): KubeconfigFile {
  const { KUBERNETES_SERVICE_HOST: host = "", KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  // Without a config, the cluster's name in the ledger is derived from this one, so it must not change.
  const name = "inCluster";
  return parse(kubeconfigFile, {
    "current-context": name,
    clusters: [{ name, cluster: { server, "certificate-authority": `${POD_ACCOUNT}/ca.crt` } }],
    users: [{ name, user: { tokenFile: `${POD_ACCOUNT}/token` } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  });
}

/** Of several entries with one name, the one in the first file counts, and it counts whole. */
function chosenIn(files: KubeconfigFile[], wanted: string | undefined): Kubeconfig {
  const named = <T extends { name: string }>(what: string, entries: T[], name = ""): T => {
    const found = entries.find((entry) => entry.name === name);
    if (found) return found;
    const known = suggestion(
      name,
      entries.map((entry) => entry.name),
    );
    throw new InputError(`has no ${what} ${quote(name)}${known}`);
  };
  const name = wanted ?? files.map((file) => file["current-context"]).find(Boolean);
  if (name === undefined) throw new InputError("has no current-context: pass --context");
  const { context } = named(
    "context",
    files.flatMap(({ contexts }) => contexts),
    name,
  );
  const { cluster } = named(
    "cluster",
    files.flatMap(({ clusters }) => clusters),
    context.cluster,
  );
  const users = files.flatMap((file) => file.users);
  const user = context.user ? named("user", users, context.user).user : NOBODY;
  const server = serverOf(cluster);
  for (const [isBroken, problem] of rulesFor(cluster, user, server))
    if (isBroken) throw new InputError(`context ${quote(name)}: ${problem}`);
  return { context: name, clusterName: context.cluster ?? "", server, cluster, user };
}

const NOBODY: User = { "as-groups": [] };

function serverOf({ server = "" }: Cluster): URL {
  if (/^https?:\/\//i.test(server) && URL.canParse(server)) return new URL(server);
  throw new InputError("server: must be a URL such as https://HOST:6443");
}

function rulesFor(cluster: Cluster, user: User, server: URL): [isBroken: unknown, problem: string][] {
  const fields: Record<string, unknown> = { ...cluster, ...user };
  const has = (field: string): unknown => fields[field] || fields[`${field}-data`];
  const provider = user["auth-provider"]?.name;
  const canSignIn = ["token", "tokenFile", "username", "client-certificate", "auth-provider", "exec"].some(has);
  return [
    ...[
      ["certificate-authority", "certificate-authority-data"],
      ["certificate-authority", "insecure-skip-tls-verify"],
      ["certificate-authority-data", "insecure-skip-tls-verify"],
      ["client-certificate", "client-certificate-data"],
      ["client-key", "client-key-data"],
      ["token", "username"],
      ["token", "password"],
      ["tokenFile", "username"],
      ["auth-provider", "exec"],
    ].map(([a = "", b = ""]): [unknown, string] => [fields[a] && fields[b], `set ${a} or ${b}, not both`]),
    [has("client-certificate") && !has("client-key"), "client-certificate: needs a client-key"],
    [
      !user.as && (user["as-uid"] || user["as-user-extra"] || user["as-groups"][0]),
      "as-uid, as-groups and as-user-extra need as",
    ],
    [
      provider && provider !== "oidc",
      `auth-provider: ${quote(provider ?? "")} is no longer in kubectl: use its exec plugin`,
    ],
    // kubectl would ask for a name and a password here.
    [server.protocol === "https:" && !canSignIn, "its user has no token, tokenFile, client-certificate or exec"],
  ];
}

/** The contents of a field that names a file, or of its `-data` twin. */
export function pemOf(entry: Record<string, unknown>, field: string): string | undefined {
  const [path, data] = [entry[field], entry[`${field}-data`]];
  if (typeof data === "string") return Buffer.from(data, "base64").toString();
  return typeof path === "string" ? within(field, () => readText(path)) : undefined;
}
