// @module-tag slow
import { execFile } from "node:child_process";
import { Console } from "node:console";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { unzipSync } from "fflate";
import { beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { FUNCTIONS } from "../../functions/registry.ts";
import { buildFunction, packFunction } from "../../scripts/artefact.ts";
import { BUNDLING } from "../../scripts/bundling.ts";
import { chartAccess, moduleFunctions } from "../../scripts/generated.ts";
import { decodeMessage, SWEEP } from "../../shared/controller/message.ts";
import { parseConfig } from "../../shared/host/config.ts";
import { COLLECTIONS, REPORTS } from "../../shared/ledger/store.ts";
import { createAll, packagePath } from "../../testkit/manifests.ts";
import { renderChart } from "../support/access.ts";
import { bindings, claim, ipPool } from "../support/claims.ts";
import { external, useClouds } from "../support/clouds.ts";
import { addHost, addNamespace, listings } from "../support/egress.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { startKeylessIdentity } from "../support/google.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { describeIf, describeWithEmulators } from "../support/needs.ts";
import { allocation, instance, prefix, results } from "../support/prefixes.ts";
import { logLines, startFunction } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

// The plugin that writes the bill of libraries needs this class, which Vitest's console lacks.
console.Console = Console;

const read = (...parts) => readFileSync(packagePath(...parts), "utf8");
const manifest = JSON.parse(read("dist", "functions", "manifest.json"));
const unzip = (name) => unzipSync(readFileSync(packagePath("dist", "functions", manifest[name])));

it("keeps the chart's roles and CRD, and the module's functions, in step with what the functions declare", async () => {
  const byLine = JSON.stringify(chartAccess(), null, 2).replace(/\{\s+"apiGroups"[^}]*\}/g, (rule) =>
    JSON.stringify(JSON.parse(rule)),
  );
  await expect(`${byLine}\n`).toMatchFileSnapshot("../../infra/chart/access.json");
  await expect(read("infra", "crds", "ipledger.yaml")).toMatchFileSnapshot("../../infra/chart/crds/ipledger.yaml");
  await expect(`${JSON.stringify(moduleFunctions(), null, 2)}\n`).toMatchFileSnapshot("../../infra/functions.json");
});

it("builds the same artefact again, with no other function's code or cloud", async () => {
  const folder = join(scratch(), "claim-binding");
  await buildFunction("claim-binding", folder);
  expect(packFunction("claim-binding", folder)).toBe(manifest["claim-binding"]);
  const marks = {
    ipaddressclaims: ["claim-binding"],
    "kubermatic.io": ["machine-ip"],
    networkinstances: ["prefix-allocation"],
    "google.cloud.compute.v1": ["node-pod-cidr"],
    AmazonEC2: ["node-pod-cidr", "egress-ip"],
    "google.pubsub.v1": [],
    overlappingSync: [],
  };
  const code = FUNCTIONS.map(({ name }) => [name, Buffer.concat(Object.values(unzip(name)))]);
  expect(
    Object.fromEntries(
      Object.keys(marks).map((mark) => [mark, code.flatMap(([name, bytes]) => (bytes.includes(mark) ? [name] : []))]),
    ),
  ).toEqual(marks);
});

it("fails the build when Compute Engine's definitions are no longer where it prunes them", async () => {
  const library = join(scratch(), "node_modules", "@google-cloud", "compute");
  mkdirSync(library, { recursive: true });
  writeFileSync(join(library, "index.js"), "console.log(1)");
  const options = { ...BUNDLING, entryPoints: [join(library, "index.js")], outdir: scratch(), logLevel: "silent" };
  await expect(build(options)).rejects.toThrow("no longer has its definitions");
});

it("lists the libraries that are bundled in each artefact, at their installed versions", () => {
  const librariesIn = (text) => {
    const { bomFormat, components } = JSON.parse(text);
    expect(bomFormat).toBe("CycloneDX");
    return components.map(({ purl }) => decodeURIComponent(purl).replace(/\?.*/, ""));
  };
  const ofFunction = (name) => librariesIn(Buffer.from(unzip(name)["bom.cdx.json"]).toString());
  const [firestore, ec2, pubsub] = ["@google-cloud/firestore", "@aws-sdk/client-ec2", "@google-cloud/pubsub"].map(
    (name) => `pkg:npm/${name}@${JSON.parse(read("node_modules", name, "package.json")).version}`,
  );
  const bills = [
    ofFunction("claim-binding"),
    ofFunction("egress-ip"),
    librariesIn(read("dist", "cli", "bom.cdx.json")),
  ];
  expect(bills.map((bill) => [firestore, ec2, pubsub].filter((each) => bill.includes(each)))).toEqual([
    [firestore],
    [firestore, ec2],
    [firestore, ec2, pubsub],
  ]);
});

describeIf(toolPath("deploy"), INSTALL_TOOLS, "the deployment", () => {
  const root = scratch();
  const run = async (program, args, cwd = join(root, "infra"), more = {}) => {
    const env = {
      ...process.env,
      ...more,
      TF_CLI_CONFIG_FILE: "/dev/null",
      TFLINT_DISABLE_VERSION_CHECK: "1",
      NO_COLOR: "1",
      PATH: `${toolPath("deploy", "bin")}:${process.env.PATH}`,
    };
    const result = await promisify(execFile)(program, args, { cwd, env, maxBuffer: 1e9 }).catch((error) => error);
    expect(
      result.code ?? 0,
      `${result.stdout}`
        .split("\n")
        .filter((line) => !line.includes('"test_'))
        .join("\n") + result.stderr,
    ).toBe(0);
    return result.stdout;
  };
  const init = (cwd) => run("tofu", ["init", "-backend=false", `-plugin-dir=${toolPath("deploy", "plugins")}`], cwd);
  let state = null;
  const resources = (type) => state.root_module.resources.filter((each) => each.type === type);

  beforeAll(async () => {
    cpSync(packagePath("infra"), join(root, "infra"), {
      recursive: true,
      filter: (path) => !path.includes(".terraform"),
    });
    symlinkSync(packagePath("dist"), join(root, "dist"));
    await init();
    await run("tofu", ["test"]);
    // Once more with only the first run, for what it applied: the verbose form repeats the provider's whole schema.
    const file = join(root, "infra", "tests", "module.tftest.hcl");
    writeFileSync(
      file,
      readFileSync(file, "utf8")
        .split(/^(?=run )/m)
        .slice(0, 2)
        .join("")
        .trimEnd()
        .concat("\n"),
    );
    const lines = (await run("tofu", ["test", "-json", "-verbose", "-filter=tests/module.tftest.hcl"])).split("\n");
    const { test_state } = JSON.parse(lines.find((line) => line.includes('"test_state"')));
    state = test_state.values ?? test_state;
  });

  it("is formatted, valid and lint-free, examples included", async () => {
    await run("tofu", ["fmt", "-check", "-diff", "-recursive"], packagePath("infra"));
    for (const folder of ["", ...readdirSync(join(root, "infra", "examples")).map((name) => `examples/${name}`)]) {
      await init(join(root, "infra", folder));
      await run("tofu", ["validate"], join(root, "infra", folder));
    }
    await run("tflint", ["--recursive"]);
  });

  it("spreads the sweeps over the minutes of their period", () => {
    const starts = resources("google_cloud_scheduler_job").flatMap(
      ({ values }) => /^(\d+)-59\/5 /.exec(values.schedule)?.[1] ?? [],
    );
    expect(new Set(starts).size).toBeGreaterThan(2);
    expect(Math.max(...starts)).toBeLessThan(5);
  });

  it("agrees with the registry on the functions, their sweeps, and who needs the ledger", () => {
    const minutes = (schedule) => Number(schedule.split(" ")[0].split("/")[1] ?? 1);
    const sweeps = resources("google_cloud_scheduler_job").filter(({ index }) => index.startsWith("site-"));
    const granted = resources("google_project_iam_member")
      .filter(({ name }) => name === "ledger")
      .map(({ index }) => index);
    const deployed = sweeps.map(
      ({
        values: {
          schedule,
          pubsub_target: [{ attributes, data }],
        },
      }) => {
        expect(decodeMessage(atob(data))).toEqual(SWEEP);
        return [attributes.function, minutes(schedule), granted.includes(`function/${attributes.function}`)];
      },
    );
    expect(deployed.sort()).toEqual(
      FUNCTIONS.map(({ name, sweepMinutes, holds }) => [name, sweepMinutes, holds !== "nothing"]).sort(),
    );
    expect(
      resources("google_firestore_field")
        .filter(({ name }) => name === "body")
        .map(({ index }) => index),
    ).toEqual([...COLLECTIONS, REPORTS].sort());
  });

  it("names only log fields and values that the code writes", () => {
    const source = ["app", "cli", "forwarder", "functions", "shared"]
      .flatMap((folder) =>
        readdirSync(packagePath(folder), { recursive: true })
          .filter((file) => file.endsWith(".ts"))
          .map((file) => read(folder, file)),
      )
      .join("\n");
    const fields = [
      "app",
      "message",
      ...read("shared", "controller", "log.ts")
        .match(/interface LogFields \{([^}]*)\}/)[1]
        .match(/\w+(?=\?:)/g),
    ];
    const applied = ["google_logging_metric", "google_monitoring_alert_policy", "google_monitoring_dashboard"].flatMap(
      resources,
    );
    const queries = `${JSON.stringify(applied).replaceAll("\\", "")}\n${read("docs", "logs.md")}`;
    const uses = [...queries.matchAll(/jsonPayload\.(\w+)(?:!?=("\w+"|\([^)]*\)))?/g)];
    expect(uses.length).toBeGreaterThan(50);
    for (const [, field, values] of uses) {
      expect(fields).toContain(field);
      expect(source, field).toMatch(new RegExp(`[{,]\\s+${field}\\b[:, ]`));
      for (const value of (field === "outcome" || field === "reason" ? values?.match(/"\w+"/g) : []) ?? [])
        expect(source.includes(value), value).toBe(true);
    }
  });

  it("has every alert of the list, each with its deployment's name and its section of the runbook", () => {
    const policies = resources("google_monitoring_alert_policy").map(({ values }) => values);
    const textOf = ({ documentation: [{ content }] }) => content;
    const alerts = Object.values(parse(read("infra", "chart", "alerts.yaml")));
    const headings = read("docs", "runbook.md").match(/(?<=^## ).*/gm);
    for (const { advice, runbook } of alerts) {
      expect(policies.map(textOf)).toContainEqual(
        `${advice}\n\nDeployment \`ipledger\` in project \`test-project\`. [Runbook](docs/runbook.md#${runbook})`,
      );
      expect(headings.map((each) => each.toLowerCase().replaceAll(" ", "-"))).toContain(runbook);
    }
    expect(policies.filter(({ display_name }) => !display_name.startsWith("ipledger: "))).toEqual([]);
    const absences = ({ conditions }) =>
      conditions.map(({ condition_absent: [{ filter, duration }] }) => [
        /resource.type="(\w+)"/.exec(filter)[1],
        duration,
      ]);
    const missing = (name) => policies.find(({ display_name }) => display_name.endsWith(`missing for ${name}`));
    expect([absences(missing("claim-binding")), absences(missing("egress-ip"))]).toEqual([
      [
        ["cloud_run_revision", "1020s"],
        ["generic_task", "1020s"],
      ],
      [["cloud_run_revision", "300s"]],
    ]);
  });

  const clouds = useClouds();
  const cluster = useCluster("cluster-api", "ippool", "machines", "nephio", "sdn");

  it.each(["gke", "site", "closed"])(
    "renders the chart from Terraform's values for %s, within the restricted level",
    async (name) => {
      const rendered = renderChart(name, name, state.outputs.helm_values.value[name]);
      const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
      await createAll(cluster.plane.admin, [
        { apiVersion: "v1", kind: "Namespace", metadata: { name, labels } },
        ...rendered,
      ]);
      const { spec } = rendered.find(({ kind }) => kind === "Deployment").spec.template;
      await createAll(cluster.plane.admin, [
        { apiVersion: "v1", kind: "Pod", metadata: { name: "pod", namespace: name }, spec },
      ]);
      const config = parseConfig(
        rendered.find(({ kind }) => kind === "ConfigMap").data["ipledger.yaml"],
        FUNCTIONS,
        name,
        "/",
      );
      const enabled = Object.keys(config.clusters.find((each) => each.name === name).functions);
      const roles = rendered.filter(({ kind }) => kind === "ClusterRole").map(({ metadata }) => metadata.name);
      expect(roles.sort()).toEqual(enabled.flatMap((each) => [`${name}-${each}`, `${name}-${each}-watch`]).sort());
      const writers = rendered
        .filter(({ kind, metadata }) => kind === "ClusterRoleBinding" && !metadata.name.endsWith("-watch"))
        .flatMap(({ subjects }) => subjects);
      expect(writers.some((subject) => subject.name === "ipledger")).toBe(name === "closed");
      expect(parseConfig(state.outputs.config.value, FUNCTIONS, "config", "/").clusters).toHaveLength(3);
    },
  );

  const embedded = {
    mode: "run",
    cluster: "a",
    config: { clusters: [{ name: "a", functions: { "claim-binding": {} } }] },
  };
  const podOf = (rendered) => rendered.find(({ kind }) => kind === "Deployment").spec.template;

  it("gives an embedded ledger a volume", () => {
    const rendered = renderChart("r", "n", embedded);
    expect(rendered.map(({ kind }) => kind)).toContain("PersistentVolumeClaim");
    expect(podOf(rendered).spec.securityContext.fsGroup).toBe(65532);
  });

  it.each([
    [{ mode: "forward" }, "has no topic"],
    [{ cluster: "b" }, 'no cluster named "b"'],
    [{ replicas: 3 }, "replicas: an embedded ledger"],
    [{ replica: 3 }, "'replica' not allowed"],
    [{ storage: { class: "fast" } }, "'class' not allowed"],
    [{ image: { repository: "r" } }, "set image.tag or image.digest"],
    [{ image: "" }, "set `image`"],
  ])("refuses the values %j, and says which is wrong", (values, message) => {
    expect(() => renderChart("r", "n", { ...embedded, ...values })).toThrow(message);
  });

  const digest = `sha256:${"0".repeat(64)}`;
  it.each([
    ["example.com/ipledger:1", "example.com/ipledger:1"],
    [{ repository: "example.com/ipledger", tag: "1.10" }, "example.com/ipledger:1.10"],
    [
      { registry: "example.com", repository: "ipledger", tag: 20260301, digest },
      `example.com/ipledger:20260301@${digest}`,
    ],
  ])("takes the image %j", (image, expected) => {
    expect(podOf(renderChart("r", "n", { ...embedded, image })).spec.containers[0].image).toBe(expected);
  });

  it("lints, and passes on every value for scheduling, within the restricted level", async () => {
    const labelSelector = { matchLabels: { "app.kubernetes.io/name": "ipledger" } };
    const scheduling = {
      affinity: {
        podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ labelSelector, topologyKey: "zone" }] },
      },
      topologySpreadConstraints: [
        { labelSelector, topologyKey: "zone", maxSkew: 1, whenUnsatisfiable: "ScheduleAnyway" },
      ],
      priorityClassName: "system-cluster-critical",
    };
    const [volume, mount, resources] = [
      { name: "ca", configMap: { name: "ca" } },
      { name: "ca", mountPath: "/ca" },
      { limits: { memory: "1Gi" } },
    ];
    const values = {
      ...{ ...parse(state.outputs.helm_values.value.site), ...scheduling, replicas: 2, resources },
      ...{
        image: { repository: "r", tag: "1", pullPolicy: "Always" },
        extraVolumes: [volume],
        extraVolumeMounts: [mount],
      },
      ...{ podAnnotations: { a: "1" }, podLabels: { l: "2" }, serviceAccount: { annotations: { s: "3" } } },
    };
    writeFileSync(join(root, "values.json"), JSON.stringify(values));
    await run("helm", ["lint", "--strict", "chart", "--values", join(root, "values.json")]);
    const rendered = renderChart("all", "all", values);
    const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
    const created = await createAll(cluster.plane.admin, [
      { apiVersion: "v1", kind: "Namespace", metadata: { name: "all", labels } },
      ...rendered,
      {
        apiVersion: "v1",
        kind: "Pod",
        metadata: { ...podOf(rendered).metadata, name: "pod", namespace: "all" },
        spec: podOf(rendered).spec,
      },
    ]);
    const [pod, budget, account] = ["Pod", "PodDisruptionBudget", "ServiceAccount"].map((kind) =>
      created.find((each) => each.kind === kind),
    );
    expect([pod, budget.spec, account.metadata.annotations]).toMatchObject([
      {
        metadata: { annotations: { a: "1" }, labels: { l: "2", ...budget.spec.selector.matchLabels } },
        spec: {
          ...scheduling,
          containers: [{ resources, imagePullPolicy: "Always", volumeMounts: expect.arrayContaining([mount]) }],
        },
      },
      { maxUnavailable: 1 },
      { s: "3" },
    ]);
  });

  it("renders the deployment page's install without a cloud", async () => {
    const [, block] = /## Without a cloud.*?```sh\n([^`]*)```/s.exec(read("docs", "deploy.md"));
    const rendered = await run("bash", ["-ec", block.replace("helm install", "helm template")], root, {
      IMAGE: "ipledger:1",
    });
    expect(rendered).toContain("kind: PersistentVolumeClaim");
  });

  describeWithEmulators("the artefacts", () => {
    it("each install as the buildpack would, and handle a push on Node 24 with Terraform's environment", async () => {
      const { env } = await startKeylessIdentity();
      const start = async (name) => {
        const folder = scratch();
        for (const [file, bytes] of Object.entries(unzip(name))) writeFileSync(join(folder, file), bytes);
        await run("npm", ["ci", "--omit=dev", "--prefer-offline", "--no-audit"], folder);
        const [{ environment_variables }] = resources("google_cloudfunctions2_function").find(
          ({ index }) => index === name,
        ).values.service_config;
        // The two things that the platform would provide: the secret, and the way to Compute Engine.
        const IPLEDGER_CONFIG = environment_variables.IPLEDGER_CONFIG.replace(
          /"kubeconfigSecret":"[^"]*"/,
          `"kubeconfig":"${cluster.functionsKubeconfig}"`,
        ).replaceAll('"gceInterface":"nic0"', `"gceEndpoint":"${clouds.gce.url}"`);
        const options = {
          folder,
          modules: folder,
          node: toolPath("deploy", "bin", "node"),
          env: { ...env, ...environment_variables, IPLEDGER_CONFIG },
        };
        return stopAfterTest(await startFunction(name, undefined, options));
      };
      clouds.gce.instances.set("p/z/n", [external("2001:db8::")]);
      await addHost(cluster, clouds.ec2.vpc, "h");
      await addNamespace(cluster, "shop");
      await cluster.create(
        ipPool("10.9.0.0/24"),
        claim("c"),
        machine("m"),
        instance(),
        prefix("p", "10.1.0.0/24"),
        allocation("x"),
      );
      await cluster.create({ kind: "Node", metadata: { name: "n" }, spec: { providerID: "gce://p/z/n" } });
      const served = [];
      for (const { name } of FUNCTIONS) served.push(await start(name));
      // Twice, since the space that three of them share opens only when all three have been imported.
      for (const each of [...served, ...served]) expect(await each.push("site", SWEEP)).toBe(204);

      expect(
        served
          .flatMap(logLines)
          .filter(({ severity }) => severity === "ERROR")
          .filter(({ reason }) => reason !== "ImportPending"),
      ).toEqual([]);
      expect([
        await bindings(cluster),
        await machineAddresses(cluster),
        await results(cluster),
        await listings(cluster),
      ]).toEqual([{ c: "10.9.0.1" }, { m: "10.0.0.2/24" }, { x: "10.1.0.1/32" }, { "10.0.1.4": "h" }]);
      expect((await cluster.get("Node", "n")).spec.podCIDR).toBe("2001:db8::/96");
    });
  });
});
