/** The deployment's whole life, by the commands of docs/deploy.md. The two stories mostly wait, so they run side by side. */
// @module-tag slow

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { makeReadOnly } from "../support/autopilot.ts";
import { bindings, claim, ipPool, ready } from "../support/claims.ts";
import { blocksOf } from "../support/guides.ts";
import { describeIf } from "../support/needs.ts";
import { HAS_NETBOX, TestNetBox } from "../support/netbox.ts";
import { BIN, logLines } from "../support/processes.ts";
import { buildRelease, FETCH_HISTORY, FORMAT_1_RELEASE, isInHistory } from "../support/releases.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";
import { Cloud } from "./cloud.ts";
import { Operator } from "./operator.ts";
import { Site } from "./site.ts";

const ADD = "Adding a cluster";
/** The shell blocks under that heading. */
const [ENTRY, APPLY, HELM, KUBECONFIG, VERIFY] = [0, 1, 2, 3, 4];
const [NEW, OLD] = ["registry.example.com/ipledger:new", "registry.example.com/ipledger:old"];

async function setUp({ expect, onTestFinished }, crdsByContext, images) {
  const cloud = await Cloud.start();
  const opened = Object.entries(crdsByContext).map(async ([name, crds]) => [
    name,
    await new Site().open(cloud, images, ...crds),
  ]);
  const sites = Object.fromEntries(await Promise.all(opened));
  onTestFinished(() => Promise.all([cloud, ...Object.values(sites)].map((each) => each.stop())));
  const bind = async (site, name) => {
    await site.create(claim(name));
    await expect.poll(() => bindings(site)).toHaveProperty(name);
    return (await bindings(site))[name];
  };
  for (const site of Object.values(sites)) await site.create(ipPool("10.0.0.0/24"));
  return { cloud, ...sites, operator: new Operator(cloud, sites), bind };
}

/** It takes 10.0.0.5 for a printer, and 10.0.0.6 for a claim that has waited for the first sync. */
async function addNetBox({ expect, onTestFinished }, { cloud, one, operator }) {
  const netbox = new TestNetBox();
  onTestFinished(() => netbox.stop());
  await netbox.start();
  await netbox.call("POST", "ipam/ip-addresses/", { address: "10.0.0.5/24" });
  const TOKEN_FILE = join(operator.home, "netbox.token");
  writeFileSync(TOKEN_FILE, netbox.tokens.limited.text);
  await operator.sh(blocksOf("netbox.md", "With Terraform").join(""), { NETBOX_URL: netbox.url, TOKEN_FILE });
  await one.create(claim("after-the-sync"));
  await expect.poll(async () => (await ready(one, "after-the-sync"))?.message).toContain("first sync with NetBox");
  await cloud.runJobs();
  await expect.poll(() => bindings(one)).toHaveProperty("after-the-sync", "10.0.0.6");
  const { results } = await netbox.call("GET", "ipam/ip-addresses/?tag=ipledger");
  expect(results.map(({ address }) => address)).toEqual([1, 2, 3, 4].map((n) => `10.0.0.${n}/24`));
  const visible = [
    await operator.sh("cat terraform.tfstate; ipledger status"),
    ...cloud.processes.map(({ output }) => output),
  ];
  expect(visible.join()).not.toContain(netbox.tokens.limited.text.split(".")[1]);
}

const isReady =
  toolPath("deploy") &&
  process.env.FIRESTORE_EMULATOR_HOST &&
  isInHistory(FORMAT_1_RELEASE) &&
  process.platform === "linux";

describeIf(isReady, `use Linux with the emulators, ${INSTALL_TOOLS}, and ${FETCH_HISTORY}`, "the deployment", () => {
  it.concurrent("is installed, grown, shrunk, destroyed and installed again", {
    timeout: 900_000,
  }, async (test) => {
    const { expect } = test;
    const crds = { one: ["cluster-api", "ippool", "nephio"], two: ["cluster-api", "ippool"] };
    const { cloud, one, two, operator, bind } = await setUp(test, crds, { [NEW]: BIN });
    const {
      control,
      control: { iam },
    } = cloud;
    await makeReadOnly(one, "kube-system");
    operator.checkOut(packagePath(), NEW);

    await operator.follow("Install");
    expect(readFileSync(join(operator.home, "not-run"), "utf8")).toContain(
      `docker build --platform linux/amd64 -t ${NEW} .`,
    );
    expect(await operator.follow(ADD, undefined, { CLUSTER: "a" })).toMatch(
      /claim-binding +passed.*\n.*prefix-allocation +passed/,
    );
    expect(await bind(one, "first")).toBe("10.0.0.1");
    expect(await operator.plan()).toEqual([]);

    // The first GKE cluster needs one more API, which must disturb nothing that is there.
    const gke =
      "{gke_endpoint: gke-1.europe-west1.gke.goog, issuer_uri: 'https://container.googleapis.com/v1/c', functions: {claim-binding: {}}}";
    await operator.sh(`echo "${gke}" > clusters/gke.yaml`);
    const forGke = await operator.plan();
    expect(forGke).toContain('create google_project_service.api["container"]');
    expect(forGke.filter((each) => !/^create |^update google_cloudfunctions2_function.function/.test(each))).toEqual(
      [],
    );
    await operator.sh("rm clusters/gke.yaml");

    const valuesOfA = () => operator.sh("terraform output -json helm_values | jq .a");
    const before = await valuesOfA();
    await operator.sh("kubectl config use-context two");
    await operator.follow(ADD, undefined, { CLUSTER: "prod.k8s.example.com" });
    expect([await bind(two, "second"), await valuesOfA()]).toEqual(["10.0.0.2", before]);

    await operator.sh("kubectl config use-context one", { CLUSTER: "a" });
    await operator.follow("Rotating a token");
    await operator.follow(ADD, [HELM, KUBECONFIG, VERIFY]);
    const versions = () => control.all("versions").filter(({ name }) => name.includes("ipledger-a-"));
    const [older, newer] = versions();
    expect(newer.data).not.toBe(older.data);
    control.destroy(older);

    // Each account has made its calls by now. None was refused, and no grant has gone unused.
    await cloud.runJobs();
    await expect.poll(() => iam.grants.filter((grant) => !iam.used.has(grant))).toEqual([]);
    expect([...iam.refused]).toEqual([]);
    const builder = `serviceAccount:ipledger-build@${cloud.project}.iam.gserviceaccount.com`;
    expect(iam.allowing(builder, "storage.objects.get", "projects/_/buckets/another/objects/x")).toEqual([]);
    expect(iam.allowing(builder, "artifactregistry.repositories.uploadArtifacts", "gcf-artifacts")).toEqual([]);
    expect(control.logEntries.map(({ jsonPayload }) => jsonPayload.deployment)).toContain("ipledger");

    await operator.sh("kubectl config use-context two", { CLUSTER: "prod.k8s.example.com" });
    await operator.follow("Removing a cluster");
    expect(await bindings(two)).toEqual({ second: "10.0.0.2" });
    expect([...control.resources.keys(), ...iam.grants].filter((name) => name.includes("prod-k8s"))).toEqual([]);

    // That apply found version 1 of a's secret destroyed, and the functions that it started know only the new token.
    expect([await bind(one, "after-the-rotation"), versions().length]).toEqual(["10.0.0.3", 2]);
    await operator.sh('ipledger reserve 10.0.0.4 --reason "a printer"');

    await operator.sh("kubectl config use-context one");
    await operator.follow("Removing a cluster", [0], { CLUSTER: "a" });
    await operator.follow("Removal");
    const left = [...control.resources.keys()].filter((name) => !name.includes("/fields/"));
    expect([left.map((name) => name.split("/").slice(2).join("/")), iam.grants]).toEqual([["databases/ipledger"], []]);

    await operator.follow("Installing again", undefined, { NAME: "ipledger2", DATABASE: "ipledger" });
    await operator.follow(ADD, [APPLY, HELM, KUBECONFIG, VERIFY]);
    expect(await bind(one, "again")).toBe("10.0.0.5");
    expect(await bindings(one)).toMatchObject({ first: "10.0.0.1", "after-the-rotation": "10.0.0.3" });
    const expiring = control.all("fields").filter(({ ttlConfig }) => ttlConfig);
    expect([...control.all("backupSchedules"), ...expiring].map(({ name }) => name.split("/")[3])).toEqual(
      Array(5).fill("ipledger"),
    );
    expect(cloud.faults).toEqual([]);
  });

  it.concurrent("is upgraded from version 0.1 with nothing lost that holds state, and switched to a restored database", {
    timeout: 900_000,
  }, async (test) => {
    const { expect } = test;
    const release = await buildRelease(FORMAT_1_RELEASE);
    const images = { [NEW]: BIN, [OLD]: join(release, "dist", "cli", "ipledger.js") };
    const { cloud, one, operator, bind } = await setUp(test, { one: ["cluster-api", "ippool"] }, images);
    cloud.warmUp();
    operator.checkOut(release, OLD);
    await operator.follow("Install");
    await operator.follow(ADD, [ENTRY, APPLY, HELM, KUBECONFIG], { CLUSTER: "a" });
    expect(await bind(one, "before")).toBe("10.0.0.1");

    operator.checkOut(packagePath(), NEW);
    await operator.sh("terraform init -upgrade");
    expect((await operator.plan()).filter((each) => each.includes("delete")).sort()).toEqual([
      'delete google_project_iam_member.build["roles/artifactregistry.writer"]',
      'delete google_project_iam_member.build["roles/storage.objectViewer"]',
      'delete google_secret_manager_secret_version.placeholder["a"]',
      'delete-create google_storage_bucket_object.source["claim-binding"]',
    ]);
    // The config of version 0.1 reaches a cluster by a context of the cluster's own name.
    await operator.sh("kubectl config set-context a --cluster one --user one");
    await operator.follow("Upgrade and rollback");
    await one.create(claim("under-the-old-chart"));
    await operator.follow(ADD, [HELM, VERIFY]);
    await cloud.runJobs();
    await expect.poll(() => bindings(one)).toHaveProperty("under-the-old-chart", "10.0.0.2");
    const BACKUP = await cloud.backUp();
    expect([await bind(one, "after"), (await bindings(one)).before]).toEqual(["10.0.0.3", "10.0.0.1"]);

    // The backup lacks 10.0.0.3, which is in use.
    await operator.follow("Switching to a restored database", undefined, { BACKUP, DATABASE: "restored" });
    expect(await bind(one, "after-the-restore")).toBe("10.0.0.4");
    expect(cloud.control.all("backupSchedules").map(({ name }) => name.split("/")[3])).toEqual(["restored"]);

    if (HAS_NETBOX) await addNetBox(test, { cloud, one, operator });

    // The forwarder is down, so only the payload of the scheduler's job can lead to this claim.
    await one.retirePods();
    await one.create(claim("by-a-sweep"));
    await cloud.runJobs();
    await expect.poll(() => bindings(one)).toHaveProperty("by-a-sweep", HAS_NETBOX ? "10.0.0.7" : "10.0.0.5");
    expect(
      cloud.processes.flatMap(logLines).filter(({ reason }) => /InternalError|MalformedMessage/.test(reason)),
    ).toEqual([]);
    expect(cloud.faults).toEqual([]);
  });
});
