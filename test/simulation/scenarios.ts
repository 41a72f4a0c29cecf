import { CloudError } from "../../shared/base/errors.ts";
import { parseCidr } from "../../shared/ip/index.ts";
import { ADDRESS_LIMITS, Ec2Fault, Vpc } from "../../testkit/stand-ins/vpc.ts";
import { CONSUMER, claim, ipAddress, ipPool } from "../support/claims.ts";
import { EGRESS, PREFIX, TAGS } from "../support/egress.ts";
import { machine } from "../support/machines.ts";
import { egressIp, ovnNode, place } from "../support/ovn.ts";
import { allocation, instance, prefix } from "../support/prefixes.ts";

const NAMES = ["x", "y", "z"];
const isDying = ({ metadata }) => metadata.deletionTimestamp !== undefined;
/** Its machine runs until it is being deleted and its consumer has let go. */
export const isRunning = (object) => !isDying(object) || object.metadata.finalizers.includes(CONSUMER);

export function letGo(cluster, kind, name) {
  const object = cluster.get(kind, name);
  if (object && isDying(object))
    cluster.patch(kind, name, {
      metadata: { finalizers: object.metadata.finalizers.filter((each) => each !== CONSUMER) },
    });
}

/** Create, delete, finish a deletion, strip, or edit. */
export function lifecycle(scheduler, cluster, kind, make, judge, edit, { names = NAMES, actions } = {}) {
  const name = scheduler.pick(names);
  const object = cluster.get(kind, name);
  const action = !object
    ? "create"
    : isDying(object)
      ? scheduler.pick(["let go", "let go", "strip"])
      : scheduler.pick(["delete", "delete", "delete", "edit", "strip"]);
  if (actions && !actions.includes(action)) return;
  scheduler.note(`user: ${action} ${cluster.name} ${kind} ${name}`);
  if (action === "create") cluster.create(make(name, scheduler.pick([[], [CONSUMER]])));
  if (action === "delete") cluster.delete(kind, name);
  if (action === "let go") letGo(cluster, kind, name);
  if (action === "edit") edit?.(name, object);
  if (action === "strip") {
    judge.abandon(object);
    cluster.vanish(kind, name);
  }
}

const finishAll = (kind) => (cluster) => {
  for (const name of NAMES) letGo(cluster, kind, name);
};

export const addressOfClaim = (cluster, { status }) =>
  status?.addressRef && cluster.get("IPAddress", status.addressRef.name)?.spec.address;

/**
 * A claim takes over the address that its namesake left, and so that machine, if it finds the IPAddress or asks for the
 * address. That holds even if it is deleted before it is bound.
 */
export const recreating = (cluster, judge, make) => (name, finalizers) => {
  const [made, left] = [make(name, finalizers), cluster.get("IPAddress", name)?.spec];
  if (left?.poolRef.kind === made.spec.poolRef.kind) judge.succeed(name, left.address);
  judge.succeed(name, made.metadata.annotations?.["ipledger.io/address"]);
  return made;
};

function claims(scheduler) {
  const kind = "IPAddressClaim";
  return {
    clusters: scheduler.pick([["a"], ["a"], ["a", "b"]]),
    functions: { "claim-binding": { poolKinds: ["IPPool"] } },
    setUp(cluster, i) {
      cluster.create(
        ipPool(scheduler.pick(["10.0.0.0/30", "10.0.0.0/29"])),
        claim("old"),
        ipAddress("old", `10.0.0.${i + 1}`),
      );
      cluster.patch(kind, "old", { status: { addressRef: { name: "old" } } }, "status");
    },
    act: (cluster, judge) =>
      lifecycle(
        scheduler,
        cluster,
        kind,
        recreating(cluster, judge, (name, finalizers) => claim(name, { finalizers })),
        judge,
        () => cluster.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.0.0/29" } }),
      ),
    finish: finishAll(kind),
    shown: (cluster) =>
      cluster
        .list(kind)
        .filter(isRunning)
        .map((object) => [object, addressOfClaim(cluster, object)]),
    annotation: "ipledger.io/address",
    offered: (cluster) =>
      Array.from(
        { length: cluster.get("IPPool", "pool").spec["address-cidr"].endsWith("30") ? 2 : 6 },
        (_, i) => `10.0.0.${i + 1}`,
      ),
  };
}

function machines(scheduler) {
  return {
    clusters: scheduler.pick([["a"], ["a"], ["a", "b"]]),
    functions: { "machine-ip": { networks: ["10.0.0.0/29,10.0.0.6,10.0.0.5"] } },
    setUp: (cluster, i) => cluster.create(machine("old", { network: { cidr: `10.0.0.${i + 1}/29` } }, "")),
    act: (cluster, judge) =>
      lifecycle(scheduler, cluster, "Machine", (name, finalizers) => machine(name, {}, "ipam", { finalizers }), judge),
    finish: finishAll("Machine"),
    shown: (cluster) =>
      cluster
        .list("Machine")
        .filter(isRunning)
        .map((object) => [object, object.spec.providerSpec.value.network?.cidr.split("/")[0]]),
    offered: () => [1, 2, 3, 4].map((n) => `10.0.0.${n}`),
  };
}

function prefixes(scheduler) {
  const kind = "IPAllocation";
  const length = () => scheduler.pick([0, 30, 29]);
  return {
    functions: { "prefix-allocation": {} },
    setUp: (cluster) => cluster.create(instance(), prefix("p", "10.0.0.1/26")),
    act(cluster, judge) {
      if (scheduler.random() < 0.1)
        return cluster.get("IPPrefix", "p")
          ? cluster.delete("IPPrefix", "p")
          : cluster.create(prefix("p", "10.0.0.1/26"));
      const make = (name, finalizers) => ({
        ...allocation(name, { prefixLength: length() }),
        metadata: { name, finalizers },
      });
      return lifecycle(scheduler, cluster, kind, make, judge, (name, object) => {
        judge.mayChange(object);
        cluster.patch(kind, name, { spec: { prefixLength: length() } });
      });
    },
    finish: finishAll(kind),
    shown: (cluster) =>
      cluster
        .list(kind)
        .filter(isRunning)
        .map((object) => [object, object.spec.prefix]),
    // The prefix has room for all that a schedule can hold, so only its absence excuses a wait.
    excuses: (cluster) => !cluster.get("IPPrefix", "p"),
  };
}

function nodes(scheduler) {
  let vms = 0;
  const ready = new Map();
  const rangeOf = ({ name }) => `2001:db8:${name}::/96`;
  return {
    functions: { "node-pod-cidr": {} },
    cloudFor: (process) => ({
      rangesOf: (vm) =>
        process.effect(
          () => "GCE",
          true,
          () =>
            scheduler.faults && scheduler.now < ready.get(vm.name) ? [] : [{ interface: "nic0", cidr: rangeOf(vm) }],
          unavailable,
        ),
    }),
    act(cluster) {
      const name = scheduler.pick(["x", "y"]);
      cluster.delete("Node", name);
      ready.set(`${++vms}`, scheduler.now + scheduler.pick([0, 2000]));
      cluster.create({ kind: "Node", metadata: { name }, spec: { providerID: `gce://p/z/${vms}` } });
    },
    shown: (cluster) => cluster.list("Node").map((object) => [object, object.spec.podCIDR]),
    invariant: (cluster) =>
      cluster
        .list("Node")
        .some(({ spec }) => spec.podCIDR && spec.podCIDR !== rangeOf({ name: spec.providerID.slice(10) })) &&
      "a Node has another VM's range",
  };
}

const unavailable = () => new CloudError("unavailable", "InternalError", "EC2: InternalError");

function egress(scheduler) {
  const vpc = Object.assign(new Vpc(), { lateReads: scheduler.pick([0, 0, 2]) });
  vpc.subnets.push({ id: "subnet", vpcId: "vpc", cidr: "10.0.1.0/24", tags: TAGS });
  const subnets = [{ id: "subnet", cidr: parseCidr("10.0.1.0/24") }];
  const interfacesOf = (state) =>
    state.interfaces.map(({ id, subnetId, instanceId, addresses }) => ({
      id,
      subnetId,
      primaryOf: instanceId,
      addresses: [...addresses],
      primaryAddress: addresses[0],
    }));
  const describe = (state) => ({
    subnets,
    instances: state.instances.map(({ id, dnsName, state, type }) => ({
      id,
      dnsName,
      isRunning: state === "running",
      isWorker: true,
      addressLimit: ADDRESS_LIMITS[type],
    })),
    interfaces: interfacesOf(state),
  });
  const addHost = (cluster) => {
    const name = `h${vpc.instances.length}`;
    vpc.launch(name, "subnet", `10.0.1.${200 + vpc.instances.length}`, {
      type: scheduler.pick(["t3.micro", "t3.small"]),
    });
    cluster.create(
      { kind: "Node", metadata: { name }, status: { conditions: [{ type: "Ready", status: "True" }] } },
      { kind: "HostSubnet", metadata: { name } },
    );
  };
  const addNamespace = (cluster, name, egressips) =>
    cluster.create(
      { kind: "NetNamespace", metadata: { name } },
      {
        kind: "Namespace",
        metadata: { name, annotations: { [`${PREFIX}egressipam`]: "aws", [`${PREFIX}egressips`]: egressips } },
      },
    );
  const isOptedIn = (namespace) =>
    !isDying(namespace) && `${PREFIX}egressipam` in (namespace.metadata.annotations ?? {});
  let stolen = null;

  const scenario = {
    functions: { "egress-ip": { ...EGRESS, notReadyGraceSeconds: 1 } },
    cloudWrites: 0,
    cloudFor(process) {
      const read = (look) =>
        process.effect(
          () => "EC2 read",
          false,
          () => look(vpc.read()),
          unavailable,
        );
      const write = (label, change) =>
        process
          .effect(
            () => `EC2 ${label}`,
            true,
            () => [change(), scenario.cloudWrites++],
            unavailable,
          )
          .catch((error) => {
            throw error instanceof Ec2Fault
              ? new CloudError("refused", error.code, `EC2: ${error.code}: ${error.message}`)
              : error;
          });
      const ec2 = {
        describe: () => read(describe),
        holderOf: (address) =>
          read((state) => interfacesOf(state).find(({ addresses }) => addresses.includes(address))),
        assign: (id, address, reassign) =>
          write(`assign ${address} to ${id}, ${reassign}`, () => vpc.assign(id, address, reassign)),
        unassign: (id, address) => write(`unassign ${address} from ${id}`, () => vpc.unassign(id, address)),
      };
      return { ec2 };
    },
    setUp(cluster) {
      for (const _ of [0, 1]) addHost(cluster);
      addNamespace(cluster, "x", scheduler.pick([undefined, "10.0.1.50,10.0.1.51"]));
    },
    act(cluster, judge) {
      const host = scheduler.pick(cluster.list("HostSubnet"))?.metadata.name;
      const namespace = cluster.get("Namespace", scheduler.pick(["x", "y"]));
      const action = scheduler.pick(
        host ? ["add", "add", "delete", "delete", "terminate", "unready", "namespace"] : ["add"],
      );
      scheduler.note(`user: ${action} ${host} ${namespace?.metadata.name}`);
      if (action === "add") addHost(cluster);
      if (action === "terminate") vpc.terminate(`i-${host}`);
      if (action === "delete" || action === "terminate") cluster.delete("HostSubnet", host);
      if (action === "unready")
        cluster.patch("Node", host, {
          status: {
            conditions: [{ type: "Ready", status: "False", lastTransitionTime: new Date(scheduler.now).toISOString() }],
          },
        });
      if (action === "namespace" && !namespace) addNamespace(cluster, "y");
      if (action === "namespace" && namespace) {
        judge.mayChange(namespace);
        cluster.patch("Namespace", namespace.metadata.name, {
          metadata: { annotations: { [`${PREFIX}egressipam`]: isOptedIn(namespace) ? null : "aws" } },
        });
      }
      // Something else in the VPC gets an address that no late call of ours can be aiming to move.
      if (!stolen && scenario.cloudWrites === 0 && !vpc.holderOf("10.0.1.4") && scheduler.random() < 0.3) {
        stolen = { id: "eni-foreign", subnetId: "subnet", addresses: ["10.0.1.250", "10.0.1.4"] };
        vpc.interfaces.push(stolen);
      }
    },
    finish(cluster) {
      Object.assign(vpc, { lateReads: 0, stale: undefined });
      for (const _ of [0, 1]) {
        addHost(cluster);
        vpc.instances.at(-1).type = "m5.large";
      }
    },
    shown: (cluster) =>
      cluster
        .list("Namespace")
        .filter(isOptedIn)
        .flatMap((namespace) => {
          const addresses = cluster.get("NetNamespace", namespace.metadata.name).egressIPs ?? [];
          return (
            namespace.metadata.annotations[`${PREFIX}egressips`]
              ?.split(",")
              .map((each, i) => [namespace, addresses.includes(each) ? each : undefined, i]) ?? [[namespace]]
          );
        }),
    invariant(cluster) {
      const hosts = cluster.list("HostSubnet");
      const listed = hosts.flatMap(({ egressIPs = [] }) => egressIPs);
      if (new Set(listed).size < listed.length) return "an address is on two HostSubnets";
      if (
        hosts.some(
          ({ egressIPs = [], metadata }) =>
            new Set(egressIPs.map((each) => metadata.annotations[PREFIX + each])).size < egressIPs.length,
        )
      )
        return "a host has two addresses of one namespace";
      return stolen?.addresses.length === 1 && "an address was taken from a foreign interface";
    },
  };
  return scenario;
}

/** Two clusters choose from one range, around a hand-made EgressIP, while OVN places what they write. */
function egressOvn(scheduler) {
  const OPT_IN = `${PREFIX}egressipam`;
  const isAsking = (namespace) => !isDying(namespace) && OPT_IN in (namespace.metadata.annotations ?? {});
  const playOvn = (cluster) => {
    const items = place(cluster.list("EgressIP"), cluster.list("Node"));
    for (const { name } of cluster.list("EgressIP").map(({ metadata }) => metadata))
      cluster.patch("EgressIP", name, {
        status: { items: items.filter(({ of }) => of === name).map(({ egressIP, node }) => ({ egressIP, node })) },
      });
    scheduler.after(100 + scheduler.upTo(600), () => playOvn(cluster));
  };
  const logs = [];
  /** A create cannot be made conditional. If a stalled one lands after its Namespace has gone, it is undone. */
  const wasWrittenLate = (name) =>
    logs.some((log) => {
      const isAbout = (plural, own) => (each) => each.plural === plural && each.object.metadata.name === own;
      const made = log.findLastIndex((each) => isAbout("egressips", `egressip-${name}`)(each) && each.type === "ADDED");
      return made >= 0 && log.slice(0, made).findLast(isAbout("namespaces", name))?.type === "DELETED";
    });
  return {
    clusters: ["a", "b"],
    explains: ({ reason, ref }) => reason === "Quarantined" && wasWrittenLate(ref.name),
    functions: { "egress-ovn": { ranges: ["10.0.1.64/26"] } },
    setUp(cluster, i, judge) {
      judge.coolDownOf = () => 14 * 60_000;
      cluster.create(ovnNode("n", `10.0.1.${10 + i}/24`), egressIp("theirs", [`10.0.1.${64 + i}`]));
      logs.push(cluster.log);
      playOvn(cluster);
    },
    act(cluster, judge) {
      const name = `${cluster.name}-${scheduler.pick(NAMES)}`;
      const namespace = cluster.get("Namespace", name);
      const action = namespace ? scheduler.pick(["delete", "opt in or out", "delete the EgressIP of"]) : "create";
      scheduler.note(`user: ${action} ${name}`);
      if (action === "create") cluster.create({ kind: "Namespace", metadata: { name, annotations: { [OPT_IN]: "" } } });
      if (action === "delete") cluster.delete("Namespace", name);
      if (action === "opt in or out") {
        judge.mayChange(namespace);
        cluster.patch("Namespace", name, { metadata: { annotations: { [OPT_IN]: isAsking(namespace) ? null : "" } } });
      }
      // An object that is gone has no reminders, so only a sweep makes up for the loss of that message.
      if (action === "delete the EgressIP of" && !scheduler.losesMessages) {
        judge.mayForget(namespace);
        cluster.delete("EgressIP", `egressip-${name}`);
      }
    },
    shown: (cluster) => [
      [cluster.get("EgressIP", "theirs"), cluster.get("EgressIP", "theirs").spec.egressIPs[0]],
      ...cluster.list("Namespace").flatMap((namespace) => {
        const address = cluster.get("EgressIP", `egressip-${namespace.metadata.name}`)?.spec.egressIPs[0];
        return address || isAsking(namespace) ? [[namespace, address]] : [];
      }),
    ],
  };
}

/** Claims share a subnet with a DHCP Node, a MetalLB pool, and the Nodes of their own machines, which outlive them. */
function inUse(scheduler) {
  const [base, kind] = [claims(scheduler), "IPAddressClaim"];
  const coolDown = scheduler.pick([undefined, "20s"]);
  const node = (name, address) => ({
    kind: "Node",
    metadata: { name },
    status: { addresses: [{ type: "InternalIP", address }] },
  });
  const all = [];
  const liveNodes = () => all.flatMap((cluster) => cluster.list("Node"));
  const addressOf = ({ status }) => status.addresses[0].address;
  const recorded = new Set();
  /** By address: when its Node's record ended. If the message was lost, that is only at a sweep, and the cool-down begins then. */
  const givenUpAt = new Map();
  const isResting = (address) => scheduler.now - givenUpAt.get(address) < 10 * 60_000;
  let joined = 0;
  return {
    ...base,
    clusters: ["a", "b"],
    setUp(cluster, i, judge) {
      all.push(cluster);
      cluster.create(ipPool("10.0.0.0/29", {}, { annotations: { "ipledger.io/cool-down": coolDown } }));
      const pool = { kind: "IPAddressPool", metadata: { name: "lb" }, spec: { addresses: ["10.0.0.2/32"] } };
      cluster.create(i === 0 ? pool : node("dhcp", "10.0.0.1"));
      judge.reservations.set(`10.0.0.${2 - i}`, true);
    },
    async operate(world) {
      world.onCommit = (writes, before) => {
        for (const [i, { collection, body }] of writes.entries()) {
          const { key, holdings = [] } = collection === "owners" ? JSON.parse(body) : {};
          if (key?.kind === "Node" && key.name === "dhcp" && holdings.length === 0)
            givenUpAt.set("10.0.0.1", scheduler.now);
          for (const { range, tenure, origin } of holdings) {
            if (key.kind === "Node") recorded.add(key.name);
            const user = liveNodes().find((each) => addressOf(each) === range && recorded.has(each.metadata.name));
            if (user && /allocated|assigned/.test(origin) && !before[i]?.body.includes(tenure))
              world.violations.push(`${key.name} got ${range}, which Node ${user.metadata.name} is known to show`);
          }
        }
      };
      const functions = { ...base.functions, "in-use": {} };
      world.deploy(all.map(({ name }) => ({ name, context: name, space: "s", functions })));
    },
    act(cluster, judge) {
      const action = scheduler.pick(["claim", "claim", "claim", "join", "join", "leave"]);
      const bound = scheduler.pick(
        base.shown(cluster).filter(([, address]) => address && !liveNodes().map(addressOf).includes(address)),
      );
      const leaving = scheduler.pick([...cluster.list("Node"), ...cluster.list("IPAddressPool")]);
      if (action === "join" && bound) {
        scheduler.note(`user: a Node joins ${cluster.name} with ${bound[1]}`);
        cluster.create(node(`n${++joined}`, bound[1]));
        // An object that is gone has no reminders, so only a sweep makes up for the loss of that message.
      } else if (action === "leave" && leaving && !scheduler.losesMessages) {
        scheduler.note(`user: delete ${cluster.name} ${leaving.kind} ${leaving.metadata.name}`);
        judge.reservations.delete({ dhcp: "10.0.0.1", lb: "10.0.0.2" }[leaving.metadata.name]);
        // Its kubelet may yet register again.
        if (leaving.metadata.name === "dhcp" && recorded.has("dhcp"))
          judge.resting.set("10.0.0.1", { name: "dhcp", until: scheduler.now + 10 * 60_000 });
        cluster.delete(leaving.kind, leaving.metadata.name);
      } else {
        lifecycle(
          scheduler,
          cluster,
          kind,
          recreating(cluster, judge, (name, finalizers) => claim(name, { finalizers })),
          judge,
        );
      }
    },
    offered: (cluster) =>
      base.offered(cluster).filter((each) => !liveNodes().map(addressOf).includes(each) && !isResting(each)),
  };
}

export const FUNCTION_SCENARIOS = { claims, machines, prefixes, nodes, egress, egressOvn, inUse };
