import { expect, it } from "vitest";
import { formatRange, IpSet, parseCidr, parseRange } from "../../shared/ip/index.ts";
import { wantedRows } from "../../shared/netbox/mirror.ts";

const owner = { cluster: "a", group: "ipledger.io", kind: "NetworkClaim", namespace: "default", name: "c" };

function rowsFor(value, cooling = []) {
  const allocation = { range: formatRange(parseRange(value)), state: "held", pool: "p", detail: { value } };
  const input = { prefixes: [parseCidr("10.0.0.0/8")], mark: "", allocations: [{ owner, allocation }], pools: [] };
  return [...wantedRows({ ...input, cooling: IpSet.of(cooling.map(parseRange)) }).keys()];
}

it.each([
  ["10.0.0.4-10.0.0.5", ["address 10.0.0.4", "address 10.0.0.5"]],
  ["10.0.0.4/31", ["prefix 10.0.0.4/31"]],
  ["10.0.0.255-10.0.1.255", ["address 10.0.0.255", "prefix 10.0.1.0/24"]],
])("mirrors a NetworkClaim's %s", (value, rows) => {
  expect(rowsFor(value)).toEqual(rows);
});

it("mirrors a block that is cooling down as one row", () => {
  expect(rowsFor("10.0.0.1", ["10.128.0.0/16"])).toEqual(["address 10.0.0.1", "prefix 10.128.0.0/16"]);
});
