import { readFileSync } from "node:fs";
import { cyclonedxEsbuildPlugin } from "@cyclonedx/cyclonedx-esbuild";
import type { BuildOptions, Plugin } from "esbuild";
import * as z from "zod";

const definitions = z.record(z.string(), z.looseObject({}));

/**
 * Compute Engine's client loads the definitions of its whole API, 11 MB of them. Keeping only those that Instances
 * refers to halves the memory of node-pod-cidr, and takes two fifths off its cold start.
 */
const instancesOnly: Plugin = {
  name: "instances-only",
  setup(build) {
    let hasPruned = false;
    const prune = (key: string, value: unknown): unknown => {
      const all = key === "nested" ? definitions.safeParse(value).data : undefined;
      if (!all?.Instances) return value;
      const needed = new Set(["Instances"]);
      for (const name of needed) {
        const references = JSON.stringify(all[name]).matchAll(/"(?:type|requestType|responseType)":"(\w+)/g);
        for (const [, type = ""] of references) if (type in all) needed.add(type);
      }
      hasPruned = true;
      return Object.fromEntries([...needed].map((name) => [name, all[name]]));
    };
    build.onLoad({ filter: /@google-cloud.compute.build.protos.protos\.json$/ }, ({ path }) => ({
      contents: JSON.stringify(JSON.parse(readFileSync(path, "utf8"), prune)),
      loader: "json",
    }));
    build.onEnd(({ metafile }) => {
      if (!hasPruned && Object.keys(metafile?.inputs ?? {}).some((path) => path.includes("@google-cloud/compute/")))
        throw new Error("@google-cloud/compute no longer has its definitions where scripts/bundling.ts expects them");
    });
  },
};

/** By CommonJS package that something loads with `import()`: the name that it takes from it. */
const LAZY_COMMON_JS: Record<string, string> = {
  "https-proxy-agent": "HttpsProxyAgent",
  "socks-proxy-agent": "SocksProxyAgent",
};

/**
 * A CommonJS package in a file of its own has only a default export, whereas Node would also give it named ones. So
 * `import()` gets a module that exports the name. Without this, whatever goes through a proxy would fail.
 */
const namedExports: Plugin = {
  name: "named-exports",
  setup(build) {
    build.onResolve(
      { filter: new RegExp(`^(${Object.keys(LAZY_COMMON_JS).join("|")})$`) },
      ({ path, kind, resolveDir }) =>
        kind === "dynamic-import" ? { path, namespace: "named", pluginData: resolveDir } : undefined,
    );
    build.onLoad({ filter: /./, namespace: "named" }, ({ path, pluginData }) => ({
      contents: `export { ${LAZY_COMMON_JS[path]} } from "${path}";`,
      resolveDir: String(pluginData),
    }));
    build.onEnd(({ metafile }) => {
      const inputs = metafile?.inputs ?? {};
      const imports = Object.values(inputs).flatMap((input) => input.imports);
      const missed = imports.find(({ kind, path }) => kind === "dynamic-import" && inputs[path]?.format === "cjs");
      if (missed)
        throw new Error(`${missed.path} is CommonJS and is loaded with import(): add it to scripts/bundling.ts`);
    });
  },
};

/** CommonJS dependencies expect these of the module that they end up in. */
const BANNER = `import{createRequire as __createRequire}from"node:module";import{fileURLToPath as __toPath}from"node:url";
const require=__createRequire(import.meta.url),__filename=__toPath(import.meta.url),__dirname=__toPath(new globalThis.URL(".",import.meta.url));`;

export function billOfLibraries(): Plugin {
  return cyclonedxEsbuildPlugin({ outputFile: "bom.cdx.json", outputReproducible: true, logLevel: "silent" });
}

/** What is imported lazily stays a file of its own. */
export const BUNDLING = {
  bundle: true,
  splitting: true,
  metafile: true,
  // Names stay as they are, for stack traces. `keepNames` would instead rename every closure each time that it is made.
  minifySyntax: true,
  minifyWhitespace: true,
  plugins: [instancesOnly, namedExports, billOfLibraries()],
  // ES modules first: only those can be cut down to the EC2 commands that we use.
  mainFields: ["module", "main"],
  banner: { js: BANNER },
  platform: "node",
  format: "esm",
  target: "node20",
  logLevel: "error",
} satisfies BuildOptions;
