/** What a cluster has of an original, the controller that a function replaces. */

import * as z from "zod";
import { ifValid } from "../../../shared/base/errors.ts";
import { parse, parseJson } from "../../../shared/base/schema.ts";
import { type FunctionDefinition, type Reader, watchesOf } from "../../../shared/controller/index.ts";
import { type Kube, type KubeObject, nameOf, type Resource } from "../../../shared/kube/index.ts";

/** A webhook with this in its `objectSelector` is called for no object, since none has the label. */
export const SWITCHED_OFF = "ipledger.io/switched-off";
/** On a CRD: its `spec.conversion` from before that was switched off, for the way back. */
export const SAVED_CONVERSION = "ipledger.io/conversion";

function resources(group: string, namespaced: boolean, kinds: string[]): Resource[] {
  return kinds.map((kind) => ({ group, versions: ["v1"], kind, plural: `${kind.toLowerCase()}s`, namespaced }));
}

const WORKLOADS = resources("apps", true, ["Deployment", "StatefulSet", "DaemonSet"]);
const WEBHOOKS = resources("admissionregistration.k8s.io", false, [
  "MutatingWebhookConfiguration",
  "ValidatingWebhookConfiguration",
]);
const CRDS = resources("apiextensions.k8s.io", false, ["CustomResourceDefinition"]);

const workload = z.object({
  spec: z.object({
    replicas: z.number().default(1),
    template: z.object({ spec: z.object({ containers: z.array(z.object({ image: z.string().default("") })) }) }),
  }),
  status: z.object({ replicas: z.number().default(0) }).prefault({}),
});
const clientConfig = z.looseObject({ service: z.looseObject({ name: z.string() }).optional() });
const selector = z.object({ matchLabels: z.record(z.string(), z.string()).default({}) }).prefault({});
const configuration = z.object({
  webhooks: z.array(z.object({ name: z.string(), clientConfig, objectSelector: selector })).default([]),
});
const crd = z.object({
  spec: z.object({
    versions: z.array(z.object({ name: z.string(), served: z.boolean(), storage: z.boolean() })),
    conversion: z.looseObject({ webhook: z.looseObject({ clientConfig }).optional() }).prefault({}),
  }),
  status: z.object({ storedVersions: z.array(z.string()) }),
});

export interface Leftovers {
  workloads: { object: KubeObject; isRunning: boolean }[];
  /** Each configuration, with the names of its webhooks. */
  admission: { object: KubeObject; on: string[]; off: string[] }[];
  conversion: Conversion[];
}

/** A CRD whose versions the original converts, or did until that was switched off. */
export interface Conversion {
  name: string;
  isOn: boolean;
  /** `spec.conversion` as the original had it. */
  setting: unknown;
  storageVersion: string;
  /** The positions of the other versions in `spec.versions`. */
  otherVersions: number[];
  /** Other versions in which etcd may still have objects. Without the webhook, those cannot be read. */
  storedAs: string[];
}

export async function leftoversOf(
  definition: FunctionDefinition,
  config: unknown,
  kube: Kube,
  read: Reader,
): Promise<Leftovers> {
  if (!definition.replaces) return { workloads: [], admission: [], conversion: [] };
  const { pattern } = definition.replaces;
  const original = pattern instanceof RegExp ? pattern : pattern.for(config);
  const listAll = async (kinds: Resource[]): Promise<KubeObject[]> =>
    (await Promise.all(kinds.map((kind) => read.list(kind)))).flat();
  const isItsOwn = ({ metadata }: KubeObject, ...names: (string | undefined)[]): boolean =>
    [metadata.name, metadata.labels["cluster.x-k8s.io/provider"], ...names].some((name) => name && original.test(name));

  const workloads = (await listAll(WORKLOADS)).flatMap((object) => {
    const { spec, status } = parse(workload, object);
    const images = spec.template.spec.containers.map(({ image }) => image);
    return isItsOwn(object, ...images) ? [{ object, isRunning: spec.replicas + status.replicas > 0 }] : [];
  });
  const admission = (await listAll(WEBHOOKS)).flatMap((object) => {
    const { webhooks } = parse(configuration, object);
    const named = (isOff: boolean): string[] =>
      webhooks.flatMap(({ name, objectSelector }) =>
        SWITCHED_OFF in objectSelector.matchLabels === isOff ? [name] : [],
      );
    const services = webhooks.map(({ clientConfig }) => clientConfig.service?.name);
    return isItsOwn(object, ...services) ? [{ object, on: named(false), off: named(true) }] : [];
  });
  // By name, since a list of all CRDs is many megabytes on most clusters.
  const names = watchesOf(definition, config).flatMap(({ resource: { plural, group } }) =>
    group ? [`${plural}.${group}`] : [],
  );
  const crds = await Promise.all(CRDS.flatMap((kind) => names.map((name) => kube.get(kind, { name }))));
  const conversion = crds.flatMap((object): Conversion[] => {
    if (!object) return [];
    const { spec, status } = parse(crd, object);
    const { webhook } = spec.conversion;
    const isOurs = webhook
      ? isItsOwn(object, webhook.clientConfig.service?.name)
      : SAVED_CONVERSION in object.metadata.annotations;
    const saved = ifValid(() => parseJson(z.looseObject({}), object.metadata.annotations[SAVED_CONVERSION] ?? ""));
    const setting = webhook ? spec.conversion : saved;
    const storageVersion = spec.versions.find(({ storage }) => storage)?.name ?? "";
    const otherVersions = spec.versions.flatMap(({ storage }, i) => (storage ? [] : [i]));
    const storedAs = status.storedVersions.filter((version) => version !== storageVersion);
    return isOurs
      ? [{ name: object.metadata.name, isOn: webhook !== undefined, setting, storageVersion, otherVersions, storedAs }]
      : [];
  });
  return { workloads, admission, conversion };
}

/** One sentence for each leftover that is in ipledger's way. */
export function describeLeftovers({ workloads, admission, conversion }: Leftovers, caveat?: string): string[] {
  const named = ({ kind, metadata }: KubeObject): string => `${kind} ${nameOf(metadata)}`;
  return [
    ...workloads.flatMap(({ object, isRunning }) =>
      isRunning ? [`${named(object)} is running${caveat ? `: ${caveat}` : ""}`] : [],
    ),
    ...admission.flatMap(({ object, on }) =>
      on.length > 0 ? [`${named(object)} is left, and refuses writes while its server is stopped`] : [],
    ),
    ...conversion.flatMap(({ name, isOn, storedAs }) => {
      if (!isOn) return [];
      if (storedAs.length === 0) return [`${name} still has the original's conversion webhook`];
      return [`${name} may have objects stored as ${storedAs.join(" or ")}, which only the original can convert`];
    }),
  ];
}
