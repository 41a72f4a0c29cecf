/**
 * What the chart and the Terraform module know of the functions. `npm run test:slow -- deploy --update` rewrites them.
 */

import type { V1PolicyRule } from "@kubernetes/client-node";
import * as z from "zod";
import { FUNCTIONS } from "../functions/registry.ts";
import { parse } from "../shared/base/schema.ts";
import { defaultsOf, type FunctionDefinition, watchesOf } from "../shared/controller/index.ts";
import { PROBE_PERMISSIONS } from "../shared/controller/probe.ts";
import { REGISTRATION_PERMISSIONS, USUAL_PLACE } from "../shared/fleet/registration.ts";
import type { Permission } from "../shared/kube/index.ts";
import { permissionsOf, permissionsToWatch } from "../shared/worker/permissions.ts";

/** What the chart and the module need to work out which functions run, as the config does. */
type Defaults = Pick<FunctionDefinition, "holds" | "isOnByDefault">;

export interface Access extends Defaults, Rules {
  /** By switch: what they need in place of the above while it is on. */
  switches?: Record<string, Rules>;
}

interface Rules {
  /** What the forwarder needs. */
  watch: V1PolicyRule[];
  /** What the function needs. */
  act: V1PolicyRule[];
}

function ruleFor({ resource, subresource, verbs, name }: Permission): V1PolicyRule {
  const resources = [[resource.plural, subresource].filter(Boolean).join("/")];
  return { apiGroups: [resource.group], resources, verbs, ...(name && { resourceNames: [name] }) };
}

function rulesOf(definition: FunctionDefinition, config: unknown): Rules {
  // Granted by name in every namespace, since some clusters allow no Role in kube-system.
  const toRegister = definition.holds === "nothing" ? [] : REGISTRATION_PERMISSIONS.flat();
  return {
    watch: [...permissionsToWatch(watchesOf(definition, config)), PROBE_PERMISSIONS.pod].map(ruleFor),
    act: [
      ...permissionsOf(definition, config).filter(({ name }) => name !== USUAL_PLACE.name),
      ...toRegister,

      PROBE_PERMISSIONS.function,
    ].map(ruleFor),
  };
}

/** The chart's `access.json`. Only a switch makes a function need more permissions than its default config does. */
export function chartAccess(): Record<string, Access> {
  const accessOf = (each: FunctionDefinition): Access => ({
    ...{ holds: each.holds, isOnByDefault: each.isOnByDefault, ...rulesOf(each, defaultsOf(each)) },
    switches:
      each.switches && Object.fromEntries(each.switches.map((name) => [name, rulesOf(each, defaultsOf(each, [name]))])),
  });
  return Object.fromEntries(FUNCTIONS.map((each) => [each.name, accessOf(each)]));
}

export interface ModuleFunction extends Defaults {
  sweep_minutes: number;
  ledger: boolean;
  /** By key of its config: what the value, or each item of the list, must match. */
  patterns: Record<string, string>;
}

const text = z.object({ pattern: z.string().optional(), enum: z.array(z.string()).optional() });
const settings = z.object({ properties: z.record(z.string(), text.extend({ items: text.optional() })).default({}) });

function patternsOf({ config }: FunctionDefinition): Record<string, string> {
  const { properties } = parse(settings, z.toJSONSchema(config, { io: "input", unrepresentable: "any" }));
  return Object.fromEntries(
    Object.entries(properties).flatMap(([key, { items, ...own }]) => {
      const { pattern, enum: words } = items ?? own;
      return words ? [[key, `^(${words.join("|")})$`]] : pattern ? [[key, pattern]] : [];
    }),
  );
}

/** The module's `functions.json`. */
export function moduleFunctions(): Record<string, ModuleFunction> {
  return Object.fromEntries(
    FUNCTIONS.map((each) => [
      each.name,
      {
        sweep_minutes: each.sweepMinutes,
        ledger: each.holds !== "nothing",
        holds: each.holds,
        isOnByDefault: each.isOnByDefault,
        patterns: patternsOf(each),
      },
    ]),
  );
}
