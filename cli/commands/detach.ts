import type { Command } from "commander";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError, messageOf } from "../../shared/base/errors.ts";
import type { Controller, Reader } from "../../shared/controller/index.ts";
import {
  defaultsOf,
  forEachInParallel,
  refKey,
  refTo,
  snapshotFor,
  snapshotOf,
  watchesOf,
} from "../../shared/controller/index.ts";
import { PROBE_PLACE } from "../../shared/controller/probe.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import { deleteRegistration } from "../../shared/fleet/registration.ts";
import { connect, enabledIn } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import {
  CONFIG_MAP,
  ensureMetadata,
  type Kube,
  KubeError,
  type KubeObject,
  type Resource,
  type WantedMetadata,
} from "../../shared/kube/index.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { type FleetOptions, fleetCommand, select, serverOf } from "../fleet.ts";
import { leftoversOf } from "../original/leftovers.ts";
import { kubectlFor, type Step, script, stepsToStart } from "../original/steps.ts";
import {
  counted,
  type OutputOptions,
  outputOption,
  print,
  printError,
  printWarning,
  shellWords,
  table,
} from "../output.ts";

type Options = FleetOptions & OutputOptions & Consent & { keepOriginalFinalizers?: boolean };

const OURS = "ipledger.io/";

interface Removal {
  resource: Resource;
  object: KubeObject;
  finalizers: string[];
  annotations: string[];
  detachedStatus?: Controller["detachedStatus"];
}

export function detach(root: Command): void {
  const examples = ["detach --context prod-a --dry-run", "detach --context prod-a --keep-original-finalizers --yes"];
  withConsent(
    fleetCommand(
      root,
      "detach",
      "remove our finalizers and keep every address; it needs no ledger. Stop ipledger first",
      examples,
    ),
  )
    .option("--keep-original-finalizers", "leave those that the original controllers use too, to hand back to them")
    .addOption(outputOption(["table", "json", "sh"]))
    .action(async (options: Options) => {
      const [cluster, ...more] = (await select(options)).clusters;
      if (!cluster || more.length > 0) throw new InputError("detach takes one cluster at a time: add --cluster NAME");
      const [server, kube] = [await serverOf(cluster), connect(cluster)];
      const removals = await plan(kube, options);
      if (options.output === "sh" && !options.dryRun) throw new InputError("-o sh only prints commands: add --dry-run");
      const wayBack = await stepsBack(kube, cluster, options);
      await confirm(
        `Detach ${counted(removals.length, "object")} at ${server}? Nothing will then keep their addresses from being issued twice.`,
        options,
      );
      if (!options.dryRun) {
        await forEachInParallel(removals, 16, (removal) => withRestarts(systemClock, () => strip(kube, removal)));
        // Without its registration the cluster can join any ledger, which then imports it afresh.
        await deleteRegistration(kube);
        await deleteProbes(kube);
      }
      const rows = removals.map(({ object, finalizers, annotations, detachedStatus }) => ({
        object: refKey(refTo(object)),
        finalizers,
        annotations,
        conditions: detachedStatus ? ["Ready"] : [],
      }));
      const listing = table(
        ["OBJECT", "REMOVED"],
        rows.map(({ object, ...removed }) => [object, Object.values(removed).flat().join(", ")]),
      );
      const summary = `${options.dryRun ? "Would detach" : "Detached"} ${counted(rows.length, "object")}, and the ConfigMap that names the ledger. Every address stays.`;
      const commands = script(options.dryRun ? [detachStep(cluster, options), ...wayBack] : wayBack);
      const next =
        wayBack.length > 0 ? `\n\nTo hand the cluster back to the originals, run these in order:\n\n${commands}` : "";
      print(options, rows, () =>
        options.output === "sh" ? `set -e\n\n${commands}` : `${listing}\n\n${summary}${next}`,
      );
    });
}

/** What `ipledger verify` leaves is an empty ConfigMap, which is no reason for a detach to fail. */
async function deleteProbes(kube: Kube): Promise<void> {
  const configMap = await kube.get(CONFIG_MAP, PROBE_PLACE).catch(() => undefined);
  if (configMap) await kube.delete(CONFIG_MAP, configMap).catch((error: unknown) => printWarning(messageOf(error)));
}

function detachStep({ name }: ClusterConfig, { config, kubeconfig, context }: Options): Step {
  const flags = Object.entries({ config, kubeconfig, context }).flatMap(([flag, value]) =>
    value ? [`--${flag}`, value] : [],
  );
  return {
    why: "Stop ipledger first, or it puts its finalizers back. Then detach the cluster.",
    commands: [shellWords("ipledger", "detach", ...flags, "--cluster", name, "--keep-original-finalizers", "--yes")],
  };
}

/** Also warns of the objects that an original will refuse. */
async function stepsBack(kube: Kube, cluster: ClusterConfig, { output }: Options): Promise<Step[]> {
  const [steps, read]: [Step[], Reader] = [[], snapshotOf(kube)];
  for (const definition of enabledIn(cluster, FUNCTIONS).filter(({ replaces }) => replaces && !replaces.caveat)) {
    try {
      for (const refused of (await definition.replaces?.wouldRefuse?.(read)) ?? [])
        printWarning(`the original will refuse every update of ${refused}. Correct that before you start it`);
      steps.push(
        ...stepsToStart(
          await leftoversOf(definition, cluster.functions[definition.name], kube, read),
          kubectlFor(cluster),
        ),
      );
    } catch (error) {
      // In an outage a detach must work with few permissions. But a script must not lack steps.
      if (output === "sh" || !(error instanceof KubeError)) throw error;
      printWarning(`cannot look for ${definition.name}'s original: ${error.message}`);
    }
  }
  return steps;
}

async function plan(kube: Kube, { keepOriginalFinalizers }: Options): Promise<Removal[]> {
  const removals: Removal[] = [];
  for (const definition of FUNCTIONS) {
    const read = snapshotFor(definition, { kube, config: defaultsOf(definition) });
    for (const { resource, finalizers = [], annotations = [], detachedStatus } of watchesOf(
      definition,
      defaultsOf(definition),
    )) {
      for (const object of finalizers.length > 0 ? await read.list(resource) : []) {
        const { metadata } = object;
        removals.push({
          resource,
          object,
          finalizers: finalizers.filter((each) => metadata.finalizers.includes(each)),
          annotations: annotations.filter((each) => each in metadata.annotations),
          detachedStatus: detachedStatus?.(object) && detachedStatus,
        });
      }
    }
    for (const [{ plural }, { message }] of read.unreadable) {
      printError(`${plural} keep their finalizers, since they cannot be listed: ${message}`);
      process.exitCode = 1;
    }
  }
  // An original controller may still be serving what we never did. Its finalizers are ours only where we left a mark.
  const domainOf = (finalizer: string): string => `${finalizer.split("/")[0]}/`;
  const isMarked = ({ object }: Removal): boolean =>
    Object.keys(object.metadata.annotations).some((key) => key.startsWith(OURS));
  const ours = new Set([
    OURS,
    ...(keepOriginalFinalizers ? [] : removals.filter(isMarked).flatMap(({ finalizers }) => finalizers.map(domainOf))),
  ]);
  // Two functions may serve one kind, with the same marks.
  return [...new Map(removals.map((removal) => [removal.object.metadata.uid, removal])).values()]
    .map((removal) => ({ ...removal, finalizers: removal.finalizers.filter((each) => ours.has(domainOf(each))) }))
    .filter(
      ({ finalizers, annotations, detachedStatus }) => finalizers.length + annotations.length > 0 || detachedStatus,
    );
}

async function strip(
  kube: Kube,
  { resource, object, finalizers, annotations, detachedStatus }: Removal,
): Promise<void> {
  const wanted: WantedMetadata = {
    remove: finalizers,
    annotations: Object.fromEntries(annotations.map((key) => [key, null])),
  };
  let fresh = await kube.get(resource, object.metadata);
  const patch = fresh && detachedStatus?.(fresh);
  // The status comes first, because the object may be gone once its finalizers are.
  if (fresh && patch) fresh = await kube.patch(resource, fresh, patch, { subresource: "status" });
  if (fresh) await ensureMetadata(kube, resource, fresh, wanted);
}
