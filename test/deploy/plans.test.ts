/** What the module refuses and what it plans, with the real provider and the rehearsal's stand-in for Google. */
// @module-tag slow
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import * as z from "zod";
import { FUNCTIONS } from "../../functions/registry.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { Cloud } from "../rehearsal/cloud.ts";
import { Operator } from "../rehearsal/operator.ts";
import { numbered } from "../support/claims.ts";
import { stopAfterTest } from "../support/fixtures.ts";
import { describeIf } from "../support/needs.ts";
import { logLines, startFunction } from "../support/processes.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const issuer_uri = "https://issuer.example.com";
const roleArn = "arn:aws:iam::111122223333:role/ipledger";
const usual = { issuer_uri, functions: { "claim-binding": {} } };
const network = { cidr: "10.0.0.0/24", gateway: "10.0.0.1" };
const withFunctions = (functions, more) => ({ issuer_uri, functions, ...more });

/** By cluster name: an entry with one fault, and what must be said of it. */
const FAULTY = {
  typo: [{ ...usual, spaces: "dc1" }, 'clusters.typo: unknown key "spaces"'],
  Prod_A: [usual, "clusters.Prod_A: its name must be"],
  space: [{ ...usual, space: "DC 1" }, 'clusters.space: the space "DC 1"'],
  nobody: [{ functions: usual.functions }, "clusters.nobody.issuer_uri: is required"],
  ip: [{ ...usual, gke_endpoint: "https://192.0.2.1" }, "clusters.ip.gke_endpoint: must be"],
  function: [
    withFunctions({ "claim-binding": {}, machine_ip: {} }),
    'clusters.function.functions: unknown key "machine_ip"',
  ],
  none: [withFunctions({}), "clusters.none.functions: names no function"],
  setting: [withFunctions({ "claim-binding": { poolKind: ["IPPool"] } }), 'claim-binding: unknown key "poolKind"'],
  kind: [
    withFunctions({ "claim-binding": { poolKinds: ["IpPool"] } }),
    'claim-binding.poolKinds: "IpPool" does not match',
  ],
  cidr: [
    withFunctions({ "machine-ip": { networks: [{ ...network, cidr: "10/8" }] } }),
    "networks[0].cidr: must be a CIDR",
  ],
  dns: [
    withFunctions({ "machine-ip": { networks: [network, { ...network, dns: [] }] } }),
    'networks[1]: unknown key "dns"',
  ],
  flag: [
    withFunctions({ "machine-ip": { networks: ["10.0.0.0/24"] } }),
    'clusters.flag.functions.machine-ip.networks[0]: "" is not',
  ],
  egress: [
    withFunctions({ "egress-ip": { clusterName: "a", region: "eu-central-1" } }),
    "egress-ip.roleArn: is required",
  ],
  region: [
    withFunctions({ "egress-ip": { clusterName: "a", region: "eu", roleArn } }),
    'egress-ip.region: "eu" does not match',
  ],
  aws: [withFunctions({ "node-pod-cidr": { region: "eu-central-1" } }), "node-pod-cidr.roleArn: is required"],
  pod: [
    withFunctions({ "node-pod-cidr": { region: "eu-central-1", roleArn } }, { outbound_only: true }),
    "roleArn: leave it out",
  ],
  range: [
    withFunctions({ "egress-ovn": { ranges: ["10.0.1.300/28"] } }),
    'egress-ovn.ranges: "10.0.1.300/28" is neither',
  ],
  shared: [{ ...usual, space: "s" }, "independentPools: must be the same for all the clusters of space s"],
  own: [withFunctions({ "claim-binding": { independentPools: true } }, { space: "s" }), "space s"],
  gke1: [
    { gke_endpoint: "a.gke.goog", functions: usual.functions },
    "clusters gke1, gke2: they share one Google identity",
  ],
  gke2: [
    { gke_endpoint: "b.gke.goog", functions: usual.functions, outbound_only: true },
    "open the ledger to all of them",
  ],
};

describeIf(
  toolPath("deploy") && process.env.FIRESTORE_EMULATOR_HOST,
  `install the emulators, ${INSTALL_TOOLS}`,
  "the module",
  () => {
    const the = {};
    beforeAll(async () => {
      the.cloud = await Cloud.start();
      the.operator = new Operator(the.cloud, {});
      the.operator.checkOut(packagePath());
      await the.operator.sh("cd infra; terraform init");
    });
    afterAll(() => the.cloud.stop());

    function plan(variables, flags = "") {
      const { operator, cloud } = the;
      const file = join(operator.home, "variables.tfvars.json");
      writeFileSync(file, JSON.stringify({ project: cloud.project, region: "europe-west1", ...variables }));
      return operator
        .sh(`terraform plan -var-file=${file} ${flags} 2>&1 || true`)
        .then((text) => text.replace(/\s+/g, " "));
    }

    it("refuses each faulty key, and names it", async () => {
      const clusters = Object.fromEntries(Object.entries(FAULTY).map(([name, [entry]]) => [name, entry]));
      const said = await plan({
        clusters,
        vpc: { subnetwork: "s", connector: "c", host: "h" },
        alerts: { pool_full_percent: 0.9, channel: [] },
        netbox: {
          s: {
            url: "https://me:secret@netbox.example.com",
            prefixes: ["10.0.0.1/24", "10.0.0.0", "FD00::/64"],
            vrf: 1,
            tag: "a b",
          },
          nowhere: { url: "https://netbox.example.com", prefixes: [], vrfId: 0, caCertificate: "ca.pem" },
        },
      });
      const wanted = [
        ...Object.values(FAULTY).map(([, message]) => message),
        ...[
          'vpc: unknown key "host"',
          "vpc: set subnetwork or connector",
          'alerts: unknown key "channel"',
          "alerts.pool_full_percent",
          ...[
            'netbox.s: unknown key "vrf"',
            "netbox.s.url: must be",
            '"10.0.0.1/24" is not',
            '"10.0.0.0" is not',
            "a tag must",
          ],
          ...["nowhere: no cluster is in", "nowhere.prefixes", "nowhere.vrfId", "nowhere.caCertificate"],
        ],
      ];
      expect(
        wanted.filter((message) => !said.includes(message)),
        said,
      ).toEqual([]);
      expect(said).not.toMatch(/Plan:|FD00/);
    });

    it("takes every key that the config has for a function, and warns of GKE clusters that share an identity", async () => {
      const functions = {
        "claim-binding": { poolKinds: ["IPPool"], independentPools: true, watchFilter: "w", metal3: true },
        "machine-ip": { networks: [{ ...network, dnsServers: ["10.0.0.2"] }], issueSubnetEdges: true },
        "node-pod-cidr": {
          gceEndpoint: "https://example.com",
          gceInterface: "nic1",
          region: "eu-west-1",
          roleArn,
          audience: "x",
        },
        "prefix-allocation": {},
        "egress-ip": {
          clusterName: "k",
          region: "eu-west-1",
          notReadyGraceSeconds: 5,
          workerTags: { a: "b" },
          ec2Writes: false,
          roleArn,
          audience: "x",
        },
        "egress-ovn": { ranges: ["10.0.1.240/28", "fd00::1-fd00::9"], addressesPerRange: 2, graceSeconds: 5 },
        "in-use": {},
      };
      for (const { name, config } of FUNCTIONS)
        expect(Object.keys(functions[name]).sort()).toEqual(
          Object.keys(z.toJSONSchema(config, { io: "input", unrepresentable: "any" }).properties).sort(),
        );
      const gke = { gke_endpoint: "a.gke.goog", functions: usual.functions };
      expect(await plan({ clusters: { a: { issuer_uri, functions }, b: gke, c: gke } }, "-out=plan")).toMatch(
        /share one Google identity.*b, c/,
      );
      const config = await the.operator.sh("terraform show -json plan | jq -r .planned_values.outputs.config.value");
      expect(parse(config).clusters[0].functions).toEqual(functions);
    });

    it("plans 200 clusters with four networks each, and the function starts with their compressed config", async () => {
      const entry = (i) => {
        const networks = [0, 1, 2, 3].map((n) => ({
          cidr: `10.${i}.${n}.0/24`,
          gateway: `10.${i}.${n}.1`,
          dnsServers: [`10.${i}.0.53`],
        }));
        return withFunctions({ "machine-ip": { networks } }, { space: `site-${i % 40}` });
      };
      const clusters = Object.fromEntries(numbered(200, "cluster-").map((name, i) => [name, entry(i)]));
      expect((await plan({ clusters }, "-out=plan -parallelism=4")).slice(-1e6)).toMatch(/Plan: \d{4} to add/);
      const query =
        '.resource_changes[] | select(.name == "function" and .type == "google_cloudfunctions2_function" and .index == "machine-ip") | .change.after';
      const {
        service_config: [{ environment_variables: env }],
      } = JSON.parse(await the.operator.sh(`terraform show -json plan | jq '${query}'`));
      expect(env.IPLEDGER_CONFIG_GZIP.length).toBeLessThan(16_000);
      const served = stopAfterTest(await startFunction("machine-ip", undefined, { env }));
      for (const cluster of ["cluster-199", "cluster-200"])
        await served.push(cluster, { kind: "Sweep", name: "all" }, { function: "other" });
      await expect
        .poll(() => logLines(served).map(({ message }) => message))
        .toEqual([expect.stringContaining('"/clusters/cluster-200" is not')]);
    }, 400_000);

    it.each([
      ["gke", { gke_endpoint: "gke-1.europe-west1.gke.goog" }],
      ["on-premises", { jwks: { "dc1-a": '{"keys":[]}', "dc1-b": '{"keys":[]}' } }],
      ["openshift-aws", { issuer_uri, role_arn: roleArn }],
    ])("plans the example %s for an empty project", async (name, variables) => {
      await the.operator.sh(
        `cp -r ${packagePath("infra", "examples", name)} ${the.operator.checkout}/infra/examples/; cd ${the.operator.checkout}/infra/examples/${name}; terraform init`,
      );
      expect(await plan(variables)).toMatch(/Plan: \d\d+ to add, 0 to change/);
    });
  },
);
