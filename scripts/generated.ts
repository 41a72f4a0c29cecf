/**
 * What the chart and the Terraform module know of the functions. `npm test -- deploy --update` rewrites their files.
 */

import { FUNCTIONS } from "../functions/registry.ts";
import { defaultsOf, type FunctionDefinition, watchesOf } from "../shared/controller/index.ts";
import { PROBE_PERMISSIONS } from "../shared/controller/probe.ts";
import { REGISTRATION_PERMISSIONS } from "../shared/fleet/registration.ts";
import type { Permission } from "../shared/kube/index.ts";
import { permissionsOf, permissionsToWatch } from "../shared/worker/permissions.ts";

export interface Rule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

export interface Access {
  /** What the forwarder needs. */
  watch: Rule[];
  /** What the function needs. */
  act: Rule[];
}

function ruleFor({ resource, subresource, verbs, name }: Permission): Rule {
  const resources = [[resource.plural, subresource].filter(Boolean).join("/")];
  return { apiGroups: [resource.group], resources, verbs, ...(name && { resourceNames: [name] }) };
}

function accessOf(definition: FunctionDefinition, config: unknown): Access {
  // Granted by name in every namespace, since some clusters allow no Role in kube-system.
  const toRegister = definition.holds === "nothing" ? [] : REGISTRATION_PERMISSIONS.flat();
  return {
    watch: [...permissionsToWatch(watchesOf(definition, config)), PROBE_PERMISSIONS.pod].map(ruleFor),
    act: [
      ...permissionsOf(definition, config).filter(({ namespace }) => !namespace),
      ...toRegister,
      PROBE_PERMISSIONS.function,
    ].map(ruleFor),
  };
}

/** The chart's `access.json`. A function's default config is the one that needs the most permissions. */
export function chartAccess(): Record<string, Access> {
  return Object.fromEntries(FUNCTIONS.map((each) => [each.name, accessOf(each, defaultsOf(each))]));
}

/** The module's `functions.json`. */
export function moduleFunctions(): Record<string, { sweep_minutes: number; ledger: boolean }> {
  return Object.fromEntries(
    FUNCTIONS.map(({ name, sweepMinutes, holds }) => [
      name,
      { sweep_minutes: sweepMinutes, ledger: holds !== "nothing" },
    ]),
  );
}
