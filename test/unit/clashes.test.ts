/** The table of clashes, row by row. */
import { expect, it } from "vitest";
import { findClashes } from "../../shared/allocation/index.ts";
import { IpSet, parseRange } from "../../shared/ip/index.ts";

const SERVED = IpSet.of([parseRange("10.0.0.0/24")]);
const [INSIDE, OUTSIDE] = ["10.0.0.5", "192.168.0.5"];
const LB = "load-balancer-pool";

let count = 0;
const use = (role, range = INSIDE, { cluster = "a", namespace = "n", name = `o${++count}`, ...facts } = {}) => ({
  ...{ role, range: parseRange(range), ...facts },
  owner: { cluster, group: "", kind: role, namespace, name },
});
const primary = (role, range, more) => use(role, range, { isPrimary: true, ...more });
const endpoint = (range, port = 6443, more) => use("endpoint", range, { port, ...more });
const pool = (range = "10.0.0.0/28", more) => use(LB, range, more);
const copies = (make) => ["a", "b"].map((cluster) => make({ cluster, name: "same" }));

it.each([
  ...["node", "machine", "service", "endpoint", "server", "kept"].map((role) => [
    `a claim and a ${role}`,
    [use("allocation"), primary(role)],
  ]),
  ["a Machine and its Node", [primary("machine"), primary("node")]],
  ["Nodes that show the endpoint beside their own address", [use("node"), use("node"), use("machine"), endpoint()]],
  ["a Node's own address that another shows as a second", [primary("node"), use("node")]],
  ["Services of one cluster", [use("service"), use("service"), pool()]],
  ["a reservation around a whole pool", [use("reservation", "10.0.0.0/27"), pool()]],
  ["a reservation of exactly a pool", [use("reservation", "10.0.0.0/28"), pool()]],
  ["a reservation of a Node's address or a gateway", [use("reservation"), primary("node"), use("gateway")]],
  ["Nodes on other networks", [primary("node", OUTSIDE), primary("node", OUTSIDE)]],
  ["Machines on other networks", [primary("machine", OUTSIDE), primary("machine", OUTSIDE), pool("192.168.0.0/28")]],
  ["endpoints on other networks", [endpoint(OUTSIDE), endpoint(OUTSIDE)]],
  ["endpoints on two ports", [endpoint(INSIDE, 6443), endpoint(INSIDE, 6444)]],
  ["a Cluster and its copy", copies((more) => endpoint(INSIDE, 6443, more))],
  ["a Machine and its copy", copies((more) => primary("machine", INSIDE, more))],
  ["a Node that carries a Service's address", [pool(), use("service"), use("node"), use("machine")]],
  ["a hosted control plane behind its Service", [pool(), use("service"), endpoint()]],
  ["two ranges of one pool", [pool("10.0.0.0/28", { name: "p" }), pool("10.0.0.0/29", { name: "p" })]],
  ["pools side by side", [pool(), pool("10.0.0.16/28")]],
  [
    "another provider's pool, address and gateway",
    [use("foreign-pool", "10.0.0.0/28"), use("foreign-address"), use("gateway")],
  ],
])("is silent about %s", (_, uses) => {
  expect(findClashes(uses, uses, SERVED)).toEqual([]);
});

it.each([
  ["two Nodes", [primary("node"), primary("node")], ["node", "node"]],
  ["two Machines", [primary("machine"), primary("machine")], ["machine", "machine"]],
  ["two endpoints", [endpoint(), endpoint()], ["endpoint", "endpoint"]],
  ["Services of two clusters", [use("service"), use("service", INSIDE, { cluster: "b" })], ["service", "service"]],
  ["two pools", [pool(), pool("10.0.0.15-10.0.0.20")], [LB, LB]],
  ...["gateway", "reservation", "kept", "endpoint", "node", "machine", "foreign-address", "foreign-pool"].map(
    (role) => [`a pool and a ${role}`, [pool(), use(role)], [LB]],
  ),
  ["a pool and half of it reserved", [pool(), use("reservation", "10.0.0.8-10.0.0.30")], [LB]],
  ["a Service on a Node's own address", [pool(), use("service"), primary("node")], [LB]],
  ["a stranger's Service on an endpoint", [pool(), use("service", INSIDE, { namespace: "other" }), endpoint()], [LB]],
  ...[LB, "gateway", "foreign-address", "foreign-pool"].map((role) => [
    `a claim and a ${role}`,
    [use("allocation"), use(role)],
    ["allocation"],
  ]),
])("reports %s", (_, uses, subjects) => {
  expect(findClashes(uses, uses, SERVED).map(({ subject }) => subject.role)).toEqual(subjects);
});
