/** What a function and its forwarder need in a cluster. */

import { type FunctionDefinition, type Watch, watchesOf } from "../controller/index.ts";
import { REGISTRATION_PERMISSIONS, USUAL_PLACE } from "../fleet/registration.ts";
import {
  CONFIG_MAP,
  EVENT,
  type Kube,
  missingPermissions,
  NAMESPACE,
  type Permission,
  type Resource,
} from "../kube/index.ts";

const TO_READ_THE_REGISTRATION: Permission[] = [
  { resource: NAMESPACE, verbs: ["get"], name: USUAL_PLACE.namespace },
  { resource: CONFIG_MAP, verbs: ["get"], ...USUAL_PLACE },
];

/**
 * With REGISTRATION_PERMISSIONS, all that a function needs in a cluster. The chart's roles are generated from the two.
 */
export function permissionsOf(definition: FunctionDefinition, config: unknown): Permission[] {
  const watches = watchesOf(definition, config);
  return [
    ...watches.map(({ resource }) => ({ resource, verbs: ["get", "list"], ...resource.only })),
    ...watches.flatMap(({ resource, verbs: byPart = {} }) =>
      Object.entries(byPart).map(([part, verbs]) => ({
        resource,
        verbs,
        subresource: part === "object" ? undefined : part,
      })),
    ),
    ...(definition.permissions ?? []),
    { resource: EVENT, verbs: ["create"] },
    ...(definition.holds === "nothing" ? [] : TO_READ_THE_REGISTRATION),
  ];
}

export function permissionsToWatch(watches: readonly Watch[]): Permission[] {
  return watches.map(({ resource }) => ({ resource, verbs: ["list", "watch"], ...resource.only }));
}

/** The permissions that the client's account lacks to act as the function. */
export async function missingToAct(kube: Kube, definition: FunctionDefinition, config: unknown): Promise<string[]> {
  const lists = definition.holds === "nothing" ? [] : REGISTRATION_PERMISSIONS;
  const places = await Promise.all(lists.map((each) => missingPermissions(kube, each)));
  const toRegister = places.some((missing) => missing.length === 0) ? [] : (places[0] ?? []);
  const toServe = await missingFor(kube, watchesOf(definition, config), permissionsOf(definition, config));
  return [...new Set([...toServe, ...toRegister])];
}

export function missingToWatch(kube: Kube, watches: readonly Watch[]): Promise<string[]> {
  return missingFor(kube, watches, permissionsToWatch(watches));
}

/** Nobody needs a right on an optional kind that the cluster does not have. */
async function missingFor(kube: Kube, watches: readonly Watch[], permissions: Permission[]): Promise<string[]> {
  const absent = new Set<Resource>();
  for (const { resource, optional } of watches) if (optional && !(await kube.serves(resource))) absent.add(resource);
  return missingPermissions(
    kube,
    permissions.filter(({ resource }) => !absent.has(resource)),
  );
}
