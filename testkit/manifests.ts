import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseAllDocuments } from "yaml";
import * as z from "zod";
import { parse, parseJson } from "../shared/base/schema.ts";
import { type Kube, type KubeObject, kubeObject } from "../shared/kube/index.ts";
import { waitFor } from "./processes.ts";

const manifest = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.looseObject({ name: z.string(), namespace: z.string().optional() }),
});
export type Manifest = z.infer<typeof manifest>;

const discovery = z.object({
  resources: z.array(z.object({ name: z.string(), kind: z.string(), namespaced: z.boolean() })),
});

/** A path inside the package, whether this code runs from source or from `dist`. */
export function packagePath(...parts: string[]): string {
  let folder = dirname(fileURLToPath(import.meta.url));
  while (!existsSync(join(folder, "package.json"))) folder = dirname(folder);
  return join(folder, ...parts);
}

export function parseManifests(text: string): Manifest[] {
  return parseAllDocuments(text, { merge: true })
    .flatMap((document) => document.toJS() ?? [])
    .map((each) => parse(manifest, each));
}

/** A YAML file, or those directly in a folder. */
export function readManifests(path: string): Manifest[] {
  const files = path.endsWith(".yaml")
    ? [path]
    : readdirSync(path)
        .filter((name) => name.endsWith(".yaml"))
        .sort()
        .map((name) => join(path, name));
  return files.flatMap((file) => parseManifests(readFileSync(file, "utf8")));
}

/** Where objects like this one are created. Waits for a CRD that has only just been installed. */
export async function collectionOf(kube: Kube, { apiVersion, kind, metadata }: Manifest): Promise<string> {
  const root = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  const resource = await waitFor(`the API server to serve ${kind}`, async () => {
    const { status, body } = await kube.transport.send({ method: "GET", path: root });
    return status === 200
      ? parseJson(discovery, body).resources.find((each) => each.kind === kind && !each.name.includes("/"))
      : undefined;
  });
  return `${root}${resource.namespaced ? `/namespaces/${metadata.namespace ?? "default"}` : ""}/${resource.name}`;
}

/** Creates objects in order, and refuses unknown fields as kubectl does. */
export async function createAll(kube: Kube, manifests: readonly Manifest[]): Promise<KubeObject[]> {
  const created: KubeObject[] = [];
  for (const body of manifests) {
    const path = `${await collectionOf(kube, body)}?fieldValidation=Strict`;
    created.push(parseJson(kubeObject, await kube.send({ method: "POST", path, body })));
  }
  return created;
}
