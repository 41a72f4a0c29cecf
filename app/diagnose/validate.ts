/** Checks a config or pool manifests, with no cluster and no ledger. */

import { isMap, LineCounter, parseAllDocuments } from "yaml";
import * as z from "zod";
import { FUNCTIONS } from "../../functions/registry.ts";
import { attempt, InputError } from "../../shared/base/errors.ts";
import { readText } from "../../shared/base/files.ts";
import { isTypoOf, parse } from "../../shared/base/schema.ts";
import { withinYamlLimits } from "../../shared/base/yaml-limits.ts";
import { allWatchesOf } from "../../shared/controller/index.ts";
import { plainValue, readConfig } from "../../shared/host/config.ts";
import { kubeObject } from "../../shared/kube/index.ts";

export interface Validated {
  /** `file`, or `file:line` for a manifest. */
  where: string;
  what: string;
  status: "valid" | "invalid" | "skipped";
  problem?: string;
}

const manifest = z.looseObject({ apiVersion: z.string(), kind: z.string(), items: z.array(z.unknown()).optional() });

/** A manifest lacks what the API server would add. */
const UNSTORED = { uid: "", resourceVersion: "", creationTimestamp: "" };

function verdict(where: string, what: string, check: () => unknown): Validated {
  const result = attempt(check);
  return result instanceof InputError
    ? { where, what, status: "invalid", problem: result.message }
    : { where, what, status: "valid" };
}

export function validate(file: string): Validated[] {
  const [text, lineCounter] = [withinYamlLimits(readText(file), file), new LineCounter()];
  // kubectl reads YAML 1.1, in which `yes` and `on` are booleans.
  const documents = parseAllDocuments(text, { version: "1.1", lineCounter, prettyErrors: false, logLevel: "error" });
  if (!documents.some((document) => isMap(document.contents) && (document.has("kind") || document.has("apiVersion"))))
    return [verdict(file, "config", () => readConfig(file, FUNCTIONS))];
  const at = (offset = 0): string => `${file}:${lineCounter.linePos(offset).line}`;
  return documents.flatMap((document): Validated[] => {
    for (const { pos, message } of document.errors)
      return [{ where: at(pos[0]), what: "YAML", status: "invalid", problem: message }];
    const [where, value] = [at(document.contents?.range[0]), attempt(() => plainValue(document, file))];
    if (value instanceof InputError) return [{ where, what: "YAML", status: "invalid", problem: value.message }];
    return value === null ? [] : verdictsOnManifest(where, value);
  });
}

function verdictsOnManifest(where: string, value: unknown): Validated[] {
  const found = attempt(() => parse(manifest, value));
  if (found instanceof InputError) return [{ where, what: "manifest", status: "invalid", problem: found.message }];
  const { apiVersion, kind, items, metadata } = found;
  if (items && kind.endsWith("List")) return items.flatMap((item) => verdictsOnManifest(where, item));
  const [group = ""] = apiVersion.split("/");
  const controllers = FUNCTIONS.flatMap(allWatchesOf).filter((each) => each.validate);
  const near = controllers.filter(({ resource }) => isTypoOf(group, resource.group) && isTypoOf(kind, resource.kind));
  const meant = near.find(({ resource }) => resource.kind === kind) ?? near[0];
  const name = z.object({ name: z.string() }).safeParse(metadata).data?.name ?? "";
  if (!meant) return [{ where, what: `${kind}/${name}`, status: "skipped" }];
  const expected = meant.resource.versions.map(
    (version) => `${meant.resource.kind} of ${meant.resource.group}/${version}`,
  );
  const check = (): void => {
    if (!expected.includes(`${kind} of ${apiVersion}`))
      throw new InputError(`is not served; did you mean ${expected[0]}?`);
    meant.validate?.(parse(kubeObject, { ...found, metadata: Object.assign({}, metadata, UNSTORED) }));
  };
  return [verdict(where, `${kind}/${name}`, check)];
}
