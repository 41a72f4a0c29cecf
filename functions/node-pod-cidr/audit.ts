import { CloudError, InputError, ifValid } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { compare } from "../../shared/base/text.ts";
import type { Finding, Reader, Reason, Ref } from "../../shared/controller/index.ts";
import { defineReasons, forEachInParallel, refTo } from "../../shared/controller/index.ts";
import { type Cidr, contains, familyOf, formatCidr, parseCidr } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject, NODE } from "../../shared/kube/index.ts";
import type { NodeContext } from "./clouds.ts";
import { podRangesOf, specOf } from "./objects.ts";
import { type Instance, parseProviderId } from "./provider-id.ts";

/** Compute Engine is asked about each VM by itself, and this keeps a sweep well within a project's rate of reads. */
const GCE_CALLS_AT_ONCE = 10;

const REPLACE = "A pod CIDR cannot be changed. Drain and delete the Node, and let it register again.";
const REASON = defineReasons({ PodCIDRDrift: REPLACE, PodCIDROverlap: REPLACE });

export async function audit(context: NodeContext, read: Reader, only?: Ref): Promise<Finding[]> {
  const nodes = await read.list(NODE);
  const findings = overlaps(nodes);
  const unchecked: CloudError[] = [];
  const check = async (node: KubeObject): Promise<void> => {
    try {
      if (context.clock.monotonic() < context.deadline) findings.push(...(await drift(node, context)));
    } catch (error) {
      if (!(error instanceof CloudError)) throw error;
      unchecked.push(error);
    }
  };
  // It starts at a random Node, so that a cluster too large for one sweep is covered by several.
  const start = Math.floor(context.clock.random() * nodes.length);
  const chosen = [...nodes.slice(start), ...nodes.slice(0, start)].filter(
    ({ metadata }) => !only || only.name === metadata.name,
  );
  const byCloud = groupBy(chosen, (node) => instanceOf(node)?.cloud);
  // The Nodes on AWS are asked about all at once, so that they share their calls.
  await Promise.all([
    ...(byCloud.get("aws") ?? []).map(check),
    forEachInParallel(byCloud.get("gce") ?? [], GCE_CALLS_AT_ONCE, check),
  ]);
  return [...findings, ...outages(unchecked, only)];
}

function instanceOf(node: KubeObject): Instance | undefined {
  return ifValid(() => parseProviderId(specOf(node).providerID));
}

/** A cloud that cannot be read says nothing about any Node, so these findings have no object that would get an Event. */
function outages(errors: readonly CloudError[], ref: Ref | undefined): Finding[] {
  return [...groupBy(errors, ({ reason }) => reason)].map(([reason, same]) => ({
    severity: "problem",
    reason,
    ref,
    message: `${same.length} of the Nodes could not be compared with their VMs: ${same[0].message}`,
  }));
}

function problem(node: KubeObject, range: Cidr, reason: Reason, message: string): Finding {
  return { severity: "problem", reason, message, object: node, ref: refTo(node), address: formatCidr(range) };
}

function overlaps(nodes: readonly KubeObject[]): Finding[] {
  const ranges = nodes
    .flatMap((node) => podRangesOf(node).map((range) => ({ node, range })))
    .sort((a, b) => compare(a.range.first, b.range.first));
  const findings: Finding[] = [];
  let furthest = ranges[0];
  for (const next of ranges.slice(1)) {
    if (furthest && next.range.first <= furthest.range.last) {
      for (const [one, other] of [
        [next, furthest],
        [furthest, next],
      ] as const) {
        const message = `${formatCidr(one.range)} overlaps ${formatCidr(other.range)} of Node ${other.node.metadata.name}`;
        findings.push(problem(one.node, one.range, REASON.PodCIDROverlap, message));
      }
    }
    if (!furthest || next.range.last > furthest.range.last) furthest = next;
  }
  return findings;
}

async function drift(node: KubeObject, { cloud }: NodeContext): Promise<Finding[]> {
  const range = podRangesOf(node).find(({ first }) => familyOf(first) === 6);
  const instance = instanceOf(node);
  if (!range || !instance || isTerminating(node)) return [];
  try {
    const actual = (await cloud.rangesOf(instance)).flatMap(({ cidr }) => ifValid(() => parseCidr(cidr)) ?? []);
    // The pod CIDR may be a part of the VM's range, since cloud-provider-gcp gives pods only the first /112.
    if (actual.some((each) => contains(each, range))) return [];
    const has = actual.map(formatCidr).join(", ") || "no IPv6 range";
    return [
      problem(
        node,
        range,
        REASON.PodCIDRDrift,
        `its pod CIDR is ${formatCidr(range)}, but its VM has ${has}: drain and delete the Node, and let it register again`,
      ),
    ];
  } catch (error) {
    if (error instanceof CloudError && error.kind === "missing")
      return [problem(node, range, error.reason, error.message)];
    if (error instanceof InputError) return [problem(node, range, "InvalidObject", error.message)];
    throw error;
  }
}

export async function probe({ cloud }: NodeContext, read: Reader): Promise<string> {
  const instances = (await read.list(NODE)).flatMap((node) => instanceOf(node) ?? []);
  const samples = new Map(instances.map((instance) => [instance.cloud, instance]));
  for (const instance of samples.values()) await cloud.rangesOf(instance);
  return samples.size > 0
    ? `read a VM on ${[...samples.keys()].join(" and ")}`
    : "not tried: no Node is on GCE or AWS yet";
}
