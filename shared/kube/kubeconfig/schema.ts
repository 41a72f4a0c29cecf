/** Every field of kubectl's kubeconfig format. Like kubectl, it ignores any other, and takes an empty one for none. */
import * as z from "zod";

const optional = <T>(schema: z.ZodType<T>) => z.preprocess((value) => value || undefined, schema.optional());
const list = <T>(item: z.ZodType<T>) => z.preprocess((value) => value ?? [], z.array(item));
const map = <Shape extends z.ZodRawShape>(shape: Shape) => z.preprocess((value) => value ?? {}, z.object(shape));
const text = optional(z.string());
const flag = optional(z.boolean());

const cluster = map({
  server: text,
  "tls-server-name": text,
  "insecure-skip-tls-verify": flag,
  "certificate-authority": text,
  "certificate-authority-data": text,
  "proxy-url": text,
  // We never ask for compression, so this only goes to an exec plugin.
  "disable-compression": flag,
  extensions: list(z.object({ name: z.string(), extension: z.unknown().optional() })),
});
export type Cluster = z.infer<typeof cluster>;

const exec = z.object({
  apiVersion: text,
  command: text,
  args: list(z.string()),
  env: list(z.object({ name: z.string(), value: z.string().default("") })),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});
export type Exec = z.infer<typeof exec>;

/** `file` is ours: it is where a refreshed token is saved. */
const authProvider = z.object({ name: z.string(), config: optional(z.record(z.string(), z.string())), file: text });
export type AuthProvider = z.infer<typeof authProvider>;

const user = map({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  token: text,
  tokenFile: text,
  username: text,
  password: text,
  as: text,
  "as-uid": text,
  "as-groups": list(z.string()),
  "as-user-extra": optional(z.record(z.string(), z.array(z.string()))),
  "auth-provider": optional(authProvider),
  exec: optional(exec),
});
export type User = z.infer<typeof user>;

const name = z.string().default("");

export const kubeconfigFile = map({
  apiVersion: optional(z.literal("v1")),
  kind: optional(z.literal("Config")),
  "current-context": text,
  clusters: list(z.object({ name, cluster })),
  users: list(z.object({ name, user })),
  // A context's namespace plays no part, since ipledger serves every namespace.
  contexts: list(z.object({ name, context: map({ cluster: text, user: text }) })),
});
export type KubeconfigFile = z.infer<typeof kubeconfigFile>;
