import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { FUNCTIONS } from "../../functions/registry.ts";
import { decodeMessage } from "../../shared/controller/message.ts";
import { parseConfig, readConfig } from "../../shared/host/config.ts";
import { scratch } from "../support/scratch.ts";

const parse = (text) => parseConfig(text, FUNCTIONS, "ipledger.yaml", "/etc/ipledger");
const minimal = "clusters:\n  - name: a\n    kubeconfig: a.kubeconfig\n    functions:\n      claim-binding:\n";

it("fills in defaults, and takes paths as relative to the file", () => {
  expect(parse(minimal)).toMatchObject({
    ledger: { path: "/etc/ipledger/.ipledger", historyDays: 396 },
    clusters: [{ space: "a", kubeconfig: "/etc/ipledger/a.kubeconfig", functions: { "claim-binding": {} } }],
  });
});

it("lets a whole fleet share settings by anchors, and refuses aliases that multiply without end", () => {
  const first = `clusters:
  - &cluster {name: a, kubeconfig: k, functions: {claim-binding: &none {}, prefix-allocation: *none}}\n`;
  const others = Array.from({ length: 499 }, (_, i) => `  - {<<: *cluster, name: c${i}}\n`);
  expect(parse(first + others.join("")).clusters).toHaveLength(500);
  const levels = Array.from({ length: 12 }, (_, i) => `l${i + 1}: &l${i + 1} [${Array(10).fill(`*l${i}`)}]\n`);
  expect(() => parse(`l0: &l0 [x]\n${levels.join("")}`)).toThrow("ipledger.yaml: Excessive alias count");
});

it.each([
  [
    minimal.replace("kubeconfig:", "kubeConfig:"),
    'ipledger.yaml:3: clusters[0]: unknown key "kubeConfig"; did you mean "kubeconfig"?',
  ],
  [
    minimal.replace("claim-binding", "claim-bindings"),
    ':5: clusters[0].functions: unknown key "claim-bindings"; did you mean "claim-binding"?',
  ],
  [minimal.replace("name: a", "name: Prod/A"), ":2: clusters[0].name: must be"],
  [minimal + minimal.slice(10), ':6: clusters[1].name: "a" is used twice'],
  [`${minimal}ledger: {path: x, firestore: {project: p}}`, ":6: ledger: set only one of path, firestore and postgres"],
  [`${minimal}ledger: {firestore: {}}`, "ledger.firestore.project: is required"],
  ["clusters:\n  - name: a\n", ":2: clusters[0].functions: is required"],
  ["clusters:\n\t- name: a\n", "ipledger.yaml:2: Tabs"],
  ["", "clusters: is required"],
])("names the line and field of a mistake (%#)", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

it.each(["utf8", "utf16le"])("reads a file that Windows saved as %s", (encoding) => {
  const file = join(scratch(), "ipledger.yaml");
  writeFileSync(file, `\ufeff${minimal.replaceAll("\n", "\r\n")}`, encoding);
  expect(readConfig(file, FUNCTIONS).clusters[0].name).toBe("a");
});

it.each([
  ['{"password":"hunter2"', /^is not JSON$/],
  ['{"version":2,"kind":"Node","name":"n"}', "version: must be 1"],
  ['{"version":1,"kind":"Node"}', "name: is required"],
  ['{"version":1,"kind":"Node","name":"../secrets"}', "name: is not a Kubernetes name"],
  [" ".repeat(5000), "longer than 4096 bytes"],
])("names what is wrong with a message (%#)", (text, message) => {
  expect(() => decodeMessage(text)).toThrow(message);
});

it.each([
  [{ space: "dc2" }, 'netbox[0].space: no cluster is in space "dc2"; did you mean "dc1"?'],
  [{ url: "https://me:secret@netbox.example.com" }, /^(?!.*secret@).*url: must be NetBox's address/],
  [{ url: "netbox.example.com" }, "url: must be NetBox's address"],
  [{ prefixes: ["10.0.0.1/24"] }, "has host bits set: write 10.0.0.0/24"],
  [{ tokenSecret: "projects/p/secrets/s" }, "set either tokenFile or tokenSecret"],
  [{ token: "nbt_a.b" }, /^(?!.*nbt_).*unknown key "token"/],
  [{ tag: "ipledger-pool" }, "must differ"],
])("refuses the NetBox entry %j", (change, message) => {
  const entry = { space: "dc1", url: "https://netbox.example.com/api/", tokenFile: "t", prefixes: ["10.0.0.0/16"] };
  const load = (...netbox) =>
    parseConfig(
      JSON.stringify({ clusters: [{ name: "dc1", functions: { "in-use": {} } }], netbox }),
      FUNCTIONS,
      "c",
      "/etc",
    );
  expect(load(entry).netbox).toMatchObject([{ url: "https://netbox.example.com", tokenFile: "/etc/t", mirror: false }]);
  expect(() => load({ ...entry, ...change })).toThrow(message);
  expect(() => load(entry, entry)).toThrow("has an entry already");
});

it.each([
  ["{claim-binding: {}}", ["claim-binding", "in-use"]],
  ["{egress-ovn: {ranges: [10.0.0.0/28]}}", ["egress-ovn", "in-use"]],
  ["{claim-binding: {}, in-use: false}", ["claim-binding"]],
  ["{prefix-allocation: {}, node-pod-cidr: {}}", ["node-pod-cidr", "prefix-allocation"]],
  ["{in-use: true}", ["in-use"]],
  ["{in-use: }", ["in-use"]],
])("runs for the functions %s: %j", (functions, expected) => {
  expect(Object.keys(parse(`clusters: [{name: a, functions: ${functions}}]`).clusters[0].functions).sort()).toEqual(
    expected,
  );
});

it.each([
  ["{in-use: false}", "names no function"],
  ["{claim-binding: {}, in-use: off}", "in-use: must be {} to run it, or false to switch it off"],
  ["{claim-binding: false}", "claim-binding"],
])("refuses the functions %s", (functions, message) => {
  expect(() => parse(`clusters: [{name: a, functions: ${functions}}]`)).toThrow(message);
});
