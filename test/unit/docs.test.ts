import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { parseReservations } from "../../app/transfer/csv/reservations.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { adviceByReason } from "../../shared/controller/reasons.ts";
import { parseConfig } from "../../shared/host/config.ts";
import { packagePath, readManifests } from "../../testkit/manifests.ts";

const pages = [
  "README.md",
  ...readdirSync(packagePath("docs"))
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
].map((path) => [path, readFileSync(packagePath(path), "utf8")]);
const blocks = (language) =>
  pages.flatMap(([path, text]) =>
    [...text.matchAll(new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``, "g"))].map(([, block]) => [path, block]),
  );

const isManifest = ([, block]) => /^ *apiVersion:/.test(block);

it.each(blocks("yaml").filter(isManifest))("has a manifest in %s that the examples have too", (_, block) => {
  expect(readManifests(packagePath("examples"))).toContainEqual(parse(block));
});

it.each(blocks("yaml").filter((each) => !isManifest(each)))("has a config in %s that loads", (path, block) => {
  const value = parse(block);
  const whole = value.clusters ? block : stringify({ clusters: [{ name: "a", functions: value }] });
  expect(parseConfig(whole, FUNCTIONS, path, "/").clusters.length).toBeGreaterThan(0);
});

it.each(blocks("csv"))("has a CSV in %s that loads", (path, block) => {
  expect(parseReservations(block, path)).toHaveLength(block.trim().split("\n").length - 1);
});

it("links only to files that exist, and from the README to every page", () => {
  const links = pages.flatMap(([path, text]) =>
    [...text.matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) => [path, join(dirname(path), target)]),
  );
  expect(links.filter(([, target]) => !existsSync(packagePath(target)))).toEqual([]);
  expect(links.flatMap(([path, target]) => (path === "README.md" ? [target] : []))).toEqual(
    expect.arrayContaining(pages.slice(1).map(([path]) => path)),
  );
});

it("labels its CRDs so that clusterctl moves their objects", () => {
  const crds = ["cluster-api", "in-cluster-pools", "openshift-ippool", "ipledger"].flatMap((name) =>
    readManifests(packagePath("infra", "crds", `${name}.yaml`)),
  );
  expect(crds.map(({ metadata }) => Object.keys(metadata.labels))).toEqual(
    crds.map(({ spec }) => [
      "clusterctl.cluster.x-k8s.io",
      ...(/Pool$|NetworkClaim/.test(spec.names.kind) ? ["clusterctl.cluster.x-k8s.io/move-hierarchy"] : []),
    ]),
  );
});

it("links only to headings that exist", () => {
  const anchorsOf = (text) =>
    [...text.matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const anchors = pages.flatMap(([path, text]) => anchorsOf(text).map((anchor) => `${path}#${anchor}`));
  const links = pages.flatMap(([path, text]) =>
    [...text.matchAll(/\]\(([^):#]*)#([^)]+)/g)].map(
      ([, target, anchor]) => `${target ? join(dirname(path), target) : path}#${anchor}`,
    ),
  );
  expect([links.length > 20, links.filter((link) => !anchors.includes(link))]).toEqual([true, []]);
});

it("explains every reason that asks for action, and no other", () => {
  const page = readFileSync(packagePath("docs", "reasons.md"), "utf8");
  const explained = new Set([...page.matchAll(/`([A-Z]\w+)`/g)].map(([, reason]) => reason));
  expect(explained).toEqual(new Set(adviceByReason.keys()));
});

it("grants egress-ip the EC2 actions that it calls, and its writes only in one VPC", () => {
  const [[, policy]] = blocks("json").filter(([path]) => path === "docs/egress-ip.md");
  const { Statement } = JSON.parse(policy);
  const called = readFileSync(packagePath("functions", "egress-ip", "cloud.ts"), "utf8").match(
    /(?<=new sdk\.)\w+(?=Command)/g,
  );
  expect(Statement.flatMap(({ Action }) => Action).sort()).toEqual(called.map((name) => `ec2:${name}`).sort());
  expect(Statement.filter(({ Action }) => Action.some((name) => !name.startsWith("ec2:Describe")))).toMatchObject([
    {
      Resource: expect.stringContaining(":network-interface/"),
      Condition: { ArnEquals: { "ec2:Vpc": expect.any(String) } },
    },
  ]);
});
