/** What a function and its forwarder need in a cluster. */

import { type FunctionDefinition, type Watch, watchesOf } from "../controller/index.ts";
import { REGISTRATION_PERMISSIONS, USUAL_PLACE } from "../fleet/registration.ts";
import { CONFIG_MAP, EVENT, type Kube, missingPermissions, NAMESPACE, type Permission } from "../kube/index.ts";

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
    ...watches.map(({ resource }) => ({ resource, verbs: ["get", "list"] })),
    ...watches.flatMap(({ resource, verbs: byPart = {} }) =>
      Object.entries(byPart).map(([part, verbs]) => ({
        resource,
        verbs,
        subresource: part === "object" ? undefined : part,
      })),
    ),
    { resource: EVENT, verbs: ["create"] },
    ...(definition.holds === "nothing" ? [] : TO_READ_THE_REGISTRATION),
  ];
}

export function permissionsToWatch(watches: readonly Watch[]): Permission[] {
  return watches.map(({ resource }) => ({ resource, verbs: ["list", "watch"] }));
}

/** The permissions that the client's account lacks to act as the function. */
export async function missingToAct(kube: Kube, definition: FunctionDefinition, config: unknown): Promise<string[]> {
  const lists = definition.holds === "nothing" ? [] : REGISTRATION_PERMISSIONS;
  const places = await Promise.all(lists.map((each) => missingPermissions(kube, each)));
  const toRegister = places.some((missing) => missing.length === 0) ? [] : (places[0] ?? []);
  return [...new Set([...(await missingPermissions(kube, permissionsOf(definition, config))), ...toRegister])];
}
