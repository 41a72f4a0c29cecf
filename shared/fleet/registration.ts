/**
 * A cluster's side of its registration: a ConfigMap that names the ledger which serves it. It stands in kube-system or,
 * where that is read-only, as on GKE Autopilot, in the default namespace.
 */
import * as z from "zod";
import { parse } from "../base/schema.ts";
import { CONFIG_MAP, type Kube, KubeError, type KubeObject, type Permission } from "../kube/index.ts";

export const USUAL_PLACE = { namespace: "kube-system", name: "ipledger" };
/** Under another name, because `default/ipledger` may well be somebody's config file. */
const FALLBACK_PLACE = { namespace: "default", name: "ipledger-registration" };

/** Either list is enough. */
export const REGISTRATION_PERMISSIONS: Permission[][] = [USUAL_PLACE, FALLBACK_PLACE].map((place) => [
  { resource: CONFIG_MAP, verbs: ["get", "create", "patch"], ...place },
]);

const number = z.string().regex(/^\d+$/).transform(Number).optional().catch(undefined);

const registrationData = z
  .object({
    ledger: z.string().default(""),
    cluster: z.string().default(""),
    generation: number,
    mark: number,
    /** Set while the functions of another ledger or copy, from which the cluster was taken, may still write to it. */
    handover: z.string().optional(),
    /** In the fallback: the UID of the ConfigMap in kube-system that could no longer be changed. */
    replaces: z.string().optional(),
  })
  .transform(({ generation, mark = 0, ...rest }) => ({ ...rest, incarnation: generation, counter: mark }));
/** The cluster's token, and its name. */
export type RegistrationData = z.infer<typeof registrationData>;

export interface Registration {
  usual: KubeObject | undefined;
  fallback: KubeObject | undefined;
  /** What the one in force says. Undefined when there is neither. */
  data: RegistrationData | undefined;
}

const configMapFields = z.object({ data: registrationData.prefault({}) });

function dataOf(configMap: KubeObject): RegistrationData {
  return parse(configMapFields, configMap).data;
}

/** More people may write to the default namespace, so a fallback overrules kube-system only if it names its UID. */
function isFallbackInForce({ usual, fallback }: Omit<Registration, "data">): boolean {
  return fallback !== undefined && (!usual || dataOf(fallback).replaces === usual.metadata.uid);
}

/** An admission policy or webhook refuses with any of these. */
function isDenial(error: unknown): boolean {
  return error instanceof KubeError && [400, 403, 422].includes(error.code);
}

export async function readRegistration(kube: Kube): Promise<Registration> {
  const [usual, fallback] = await Promise.all([
    kube.get(CONFIG_MAP, USUAL_PLACE),
    kube.get(CONFIG_MAP, FALLBACK_PLACE),
  ]);
  const inForce = isFallbackInForce({ usual, fallback }) ? fallback : usual;
  return { usual, fallback, data: inForce && dataOf(inForce) };
}

/** Throws Outdated unless the registration is still as it was read. */
export async function writeRegistration(kube: Kube, before: Registration, wanted: RegistrationData): Promise<void> {
  const { ledger, cluster, handover, incarnation, counter } = wanted;
  const write = (place: typeof USUAL_PLACE, object: KubeObject | undefined, replaces?: string): Promise<unknown> => {
    const data = { ledger, cluster, generation: incarnation?.toString(), mark: `${counter}`, handover, replaces };
    return object
      ? kube.patch(CONFIG_MAP, object, { data: { ...data, handover: handover ?? null, replaces: replaces ?? null } })
      : kube.createByName(CONFIG_MAP, { metadata: place, data });
  };
  if (!isFallbackInForce(before)) {
    try {
      await write(USUAL_PLACE, before.usual);
      return;
    } catch (error) {
      if (!isDenial(error)) throw error;
    }
  }
  await write(FALLBACK_PLACE, before.fallback, before.usual?.metadata.uid);
}

export async function deleteRegistration(kube: Kube): Promise<void> {
  const { usual, fallback } = await readRegistration(kube);
  for (const configMap of [usual, fallback]) if (configMap) await kube.delete(CONFIG_MAP, configMap);
}
