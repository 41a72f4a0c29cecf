import type { Command } from "commander";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError } from "../../shared/base/errors.ts";
import { defaultsOf, forEachInParallel, refKey, refTo, watchesOf } from "../../shared/controller/index.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import { deleteRegistration } from "../../shared/fleet/registration.ts";
import { connect } from "../../shared/host/assemble.ts";
import {
  ensureMetadata,
  type Kube,
  type KubeObject,
  type Resource,
  type WantedMetadata,
} from "../../shared/kube/index.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { type FleetOptions, fleetCommand, select, serverOf } from "../fleet.ts";
import { counted, type OutputOptions, outputOption, print, table } from "../output.ts";

type Options = FleetOptions & OutputOptions & Consent & { keepOriginalFinalizers?: boolean };

const OURS = "ipledger.io/";

interface Step {
  resource: Resource;
  object: KubeObject;
  finalizers: string[];
  annotations: string[];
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
    .addOption(outputOption())
    .action(async (options: Options) => {
      const [cluster, ...more] = (await select(options)).clusters;
      if (!cluster || more.length > 0) throw new InputError("detach takes one cluster at a time: add --cluster NAME");
      const [server, kube] = [await serverOf(cluster), connect(cluster)];
      const steps = await plan(kube, options);
      await confirm(
        `Detach ${counted(steps.length, "object")} at ${server}? Nothing will then keep their addresses from being issued twice.`,
        options,
      );
      if (!options.dryRun) {
        await forEachInParallel(steps, 16, (step) => withRestarts(systemClock, () => strip(kube, step)));
        // Without its registration the cluster can join any ledger, which then imports it afresh.
        await deleteRegistration(kube);
      }
      const rows = steps.map(({ object, finalizers, annotations }) => ({
        object: refKey(refTo(object)),
        finalizers,
        annotations,
      }));
      const listing = table(
        ["OBJECT", "REMOVED"],
        rows.map(({ object, finalizers, annotations }) => [object, [...finalizers, ...annotations].join(", ")]),
      );
      print(
        options,
        rows,
        () =>
          `${listing}\n\n${options.dryRun ? "Would detach" : "Detached"} ${counted(rows.length, "object")}, and the ConfigMap that names the ledger. Every address stays.`,
      );
    });
}

async function plan(kube: Kube, { keepOriginalFinalizers }: Options): Promise<Step[]> {
  const steps: Step[] = [];
  for (const definition of FUNCTIONS) {
    for (const { resource, finalizers = [], annotations = [] } of watchesOf(definition, defaultsOf(definition))) {
      for (const object of finalizers.length > 0 ? await kube.list(resource) : []) {
        const { metadata } = object;
        steps.push({
          resource,
          object,
          finalizers: finalizers.filter((each) => metadata.finalizers.includes(each)),
          annotations: annotations.filter((each) => each in metadata.annotations),
        });
      }
    }
  }
  // An original controller may still be serving what we never did. Its finalizers are ours only where we left a mark.
  const domainOf = (finalizer: string): string => `${finalizer.split("/")[0]}/`;
  const isMarked = ({ object }: Step): boolean =>
    Object.keys(object.metadata.annotations).some((key) => key.startsWith(OURS));
  const ours = new Set([
    OURS,
    ...(keepOriginalFinalizers ? [] : steps.filter(isMarked).flatMap(({ finalizers }) => finalizers.map(domainOf))),
  ]);
  return steps
    .map((step) => ({ ...step, finalizers: step.finalizers.filter((each) => ours.has(domainOf(each))) }))
    .filter(({ finalizers, annotations }) => finalizers.length + annotations.length > 0);
}

async function strip(kube: Kube, { resource, object, finalizers, annotations }: Step): Promise<void> {
  const wanted: WantedMetadata = {
    remove: finalizers,
    annotations: Object.fromEntries(annotations.map((key) => [key, null])),
  };
  const fresh = await kube.get(resource, object.metadata);
  if (fresh) await ensureMetadata(kube, resource, fresh, wanted);
}
