import { readFileSync } from "node:fs";
import type { BuildOptions, Plugin } from "esbuild";
import * as z from "zod";

/** Modules that a library loads at start, for calls that we never make. Each is replaced by the text beside it. */
const UNUSED: [module: RegExp, replacement: string][] = [
  // We use the Kubernetes client for kubeconfigs alone, but those import every generated API class, for one method.
  [/@kubernetes.client-node.dist.index\.js$/, 'export { KubeConfig } from "./config.js";'],
  [/@kubernetes.client-node.dist.gen.index\.js$/, "export let createConfiguration, ServerConfiguration;"],
  // node-fetch's stand-by for a Node that has no URL.
  [/whatwg-url.lib.public-api\.js$/, "exports.URL = URL;"],
  // Message classes for IAM policies, locations and long-running operations.
  [/google-gax.build.protos.(iam_service|locations|operations)\.js$/, "exports.google = {};"],
  // Firestore's client makes one of these, which takes as long as making itself, and only ever closes it.
  [/google-gax.build.src.locationService\.js$/, "exports.LocationsClient = class { async close() {} };"],
  [/firestore_admin_client\.js$/, "exports.FirestoreAdminClient = undefined;"],
];

const withoutUnused: Plugin = {
  name: "without-unused",
  setup(build) {
    for (const [filter, contents] of UNUSED) build.onLoad({ filter }, () => ({ contents }));
  },
};

/** An `import` of node:http reads all its lazy properties, and so loads undici for a WebSocket. A `require` does not. */
const requireHttp: Plugin = {
  name: "require-http",
  setup(build) {
    build.onResolve({ filter: /^(node:)?http$/ }, ({ kind }) =>
      kind === "import-statement" ? { path: "http", namespace: "required" } : undefined,
    );
    build.onLoad({ filter: /./, namespace: "required" }, () => ({
      contents: 'module.exports = require("node:http");',
    }));
  },
};

/** EC2's thousands of schemas have computed keys, so they count as side effects unless each is marked as pure. */
const usedSchemasOnly: Plugin = {
  name: "used-schemas-only",
  setup(build) {
    build.onLoad({ filter: /client-ec2.dist-es.schemas.schemas_\d+\.js$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replace(
        /^((?:export )?var \S+ = )(\[[^;]*\]);$/gm,
        "$1/* @__PURE__ */ (() => $2)();",
      ),
    }));
  },
};

const definitions = z.record(z.string(), z.looseObject({}));

/** Compute Engine's client carries the definitions of its whole API, 11 MB of them. It needs what Instances refers to. */
const instancesOnly: Plugin = {
  name: "instances-only",
  setup(build) {
    build.onLoad({ filter: /@google-cloud[\\/]compute[\\/]build[\\/]protos[\\/]protos\.json$/ }, ({ path }) => {
      const prune = (key: string, value: unknown): unknown => {
        const all = key === "nested" ? definitions.safeParse(value).data : undefined;
        if (!all?.Instances) return value;
        const needed = new Set(["Instances"]);
        for (const name of needed) {
          for (const [, type = ""] of JSON.stringify(all[name]).matchAll(
            /"(?:type|requestType|responseType)":"(\w+)/g,
          )) {
            if (type in all) needed.add(type);
          }
        }
        return Object.fromEntries([...needed].map((name) => [name, all[name]]));
      };
      return { contents: JSON.stringify(JSON.parse(readFileSync(path, "utf8"), prune)), loader: "json" };
    });
  },
};

/** CommonJS dependencies expect these of the module that they end up in. */
const BANNER = `import{createRequire as __createRequire}from"node:module";import{fileURLToPath as __toPath}from"node:url";
const require=__createRequire(import.meta.url),__filename=__toPath(import.meta.url),__dirname=__toPath(new URL(".",import.meta.url));`;

/** What is imported lazily stays a file of its own. */
export const BUNDLING = {
  bundle: true,
  splitting: true,
  metafile: true,
  minify: true,
  keepNames: true,
  plugins: [withoutUnused, requireHttp, usedSchemasOnly, instancesOnly],
  // ES modules first: only those can be cut down to the EC2 commands that we use.
  mainFields: ["module", "main"],
  banner: { js: BANNER },
  platform: "node",
  format: "esm",
  target: "node20",
  logLevel: "error",
} satisfies BuildOptions;
