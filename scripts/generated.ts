/**
 * What the chart and the Terraform module know of the functions. `npm test -- deploy --update` rewrites their files.
 */
import { FUNCTIONS } from "../functions/registry.ts";
import { defaultsOf, type FunctionDefinition, watchesOf } from "../shared/controller/index.ts";
import { REGISTRATION_PERMISSIONS } from "../shared/fleet/registration.ts";
import { permissionsOf } from "../shared/host/assemble.ts";
import type { Permission } from "../shared/kube/index.ts";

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
    watch: watchesOf(definition, config).map(({ resource }) => ruleFor({ resource, verbs: ["list", "watch"] })),
    act: [...permissionsOf(definition, config).filter(({ namespace }) => !namespace), ...toRegister].map(ruleFor),
  };
}

/** The chart's `access.json`. A function's default config is the one that needs the most permissions. */
export function chartAccess(): Record<string, Access> {
  return Object.fromEntries(FUNCTIONS.map((each) => [each.name, accessOf(each, defaultsOf(each))]));
}

/** The module's `functions.json`. */
export function moduleFunctions(): Record<string, { sweep: string; ledger: boolean }> {
  return Object.fromEntries(
    FUNCTIONS.map(({ name, sweepMinutes, holds }) => [
      name,
      { sweep: `${sweepMinutes === 1 ? "*" : `*/${sweepMinutes}`} * * * *`, ledger: holds !== "nothing" },
    ]),
  );
}
