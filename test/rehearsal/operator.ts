/** A person at a shell, who follows the docs in a checkout of the repository. */
import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { parse, stringify } from "yaml";
import { packagePath } from "../../testkit/manifests.ts";
import { blocksOf } from "../support/guides.ts";
import { BIN } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { toolPath } from "../support/tools.ts";

/** The provider's waits between polls, and before it sends a batch, are for a cloud that is slow. */
const IMPATIENT = `terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }
}

provider "google" {
  poll_interval = "100ms"
  batching {
    send_after = "100ms"
  }
}
`;

export class Operator {
  home = scratch();
  checkout = join(this.home, "ipledger");

  /** `sites` are the clusters, by the name of their kubeconfig context. */
  constructor(cloud, sites) {
    const [{ home }, bin] = [this, join(this.home, "bin")];
    this.cloud = cloud;
    mkdirSync(bin);
    symlinkSync(BIN, join(bin, "ipledger"));
    symlinkSync(toolPath("deploy", "bin", "tofu"), join(bin, "terraform"));
    // The tests' own build stands for npm's, and there is no Docker engine.
    for (const name of ["npm", "docker"])
      writeFileSync(join(bin, name), `#!/bin/sh\necho ${name} "$@" >> ${home}/not-run\n`, { mode: 0o755 });
    writeFileSync(
      join(home, "tofurc"),
      `provider_installation {\n  filesystem_mirror {\n    path = "${toolPath("deploy", "plugins")}"\n  }\n}\n`,
    );
    writeFileSync(join(home, "session"), `cd ${this.checkout}`);
    const own = Object.entries(sites).map(([name, { plane }]) => [name, parse(readFileSync(plane.kubeconfig, "utf8"))]);
    const kubeconfig = {
      ...{ apiVersion: "v1", kind: "Config", "current-context": own[0]?.[0] },
      clusters: own.map(([name, { clusters }]) => ({ ...clusters[0], name })),
      users: own.map(([name, { users }]) => ({ ...users[0], name })),
      contexts: own.map(([name]) => ({ name, context: { cluster: name, user: name } })),
    };
    writeFileSync(join(home, "kubeconfig"), stringify(kubeconfig));
    const kubectl = Object.values(sites).map(({ servers }) => dirname(servers.apiServer));
    this.env = {
      ...{ ...process.env, ...cloud.front?.env, HOME: home, KUBECONFIG: join(home, "kubeconfig") },
      PATH: [bin, ...kubectl, process.env.PATH, toolPath("deploy", "bin")].join(":"),
      ...{ TF_CLI_CONFIG_FILE: join(home, "tofurc"), TF_INPUT: "0", TF_CLI_ARGS: "-no-color" },
      ...{ TF_CLI_ARGS_apply: "-auto-approve -parallelism=40", TF_CLI_ARGS_destroy: "-auto-approve -parallelism=40" },
      ...{
        GOOGLE_OAUTH_ACCESS_TOKEN: "operator",
        CLOUDSDK_AUTH_ACCESS_TOKEN: "operator",
        CLOUDSDK_CONFIG: join(home, "gcloud"),
      },
      ...{ CLOUDSDK_CORE_CHECK_GCE_METADATA: "false", CLOUDSDK_CORE_DISABLE_USAGE_REPORTING: "true" },
      ...{ CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK: "true", CLOUDSDK_CORE_DISABLE_PROMPTS: "1" },
      ...{ PROJECT: cloud.project, REGION: "europe-west1", SPACE: "dc1" },
    };
    mkdirSync(join(this.checkout, "infra", "examples", "fleet"), { recursive: true });
    writeFileSync(join(this.checkout, "infra", "examples", "fleet", "provider.tf"), IMPATIENT);
  }

  /** Puts a built version of the repository in the checkout's place, with today's root module as far as it fits. */
  checkOut(source, image) {
    for (const name of readdirSync(join(this.checkout, "infra")).filter((each) => each !== "examples"))
      rmSync(join(this.checkout, "infra", name), { recursive: true });
    cpSync(join(source, "infra"), join(this.checkout, "infra"), {
      recursive: true,
      filter: (path) => !/^(examples|\.terraform)/.test(basename(path)),
    });
    rmSync(join(this.checkout, "dist"), { force: true });
    symlinkSync(join(source, "dist"), join(this.checkout, "dist"));
    const root = join("infra", "examples", "fleet", "main.tf");
    const hasNetBox = existsSync(join(source, "infra", "netbox.tf"));
    const text = readFileSync(packagePath(root), "utf8");
    const aboutNetBox = /^.*var\.netbox$|^output "netbox_secrets" {[^}]*}/gm;
    writeFileSync(join(this.checkout, root), hasNetBox ? text : text.replace(aboutNetBox, ""));
    this.env.IMAGE = image;
  }

  /** Runs commands in one lasting session: the folder and the exports of the last call still hold. */
  async sh(commands, variables = {}) {
    Object.assign(this.env, variables);
    const session = join(this.home, "session");
    const script = `. ${session}\n${commands}\n{ echo "cd $PWD"; export -p | grep -E ' (CHART|IPLEDGER_CONFIG_FILE)=' || true; } > ${session}`;
    const started = Date.now();
    const result = await promisify(execFile)("bash", ["-eo", "pipefail", "-c", script], {
      env: this.env,
      maxBuffer: 1e8,
    }).catch((error) => error);
    if (process.env.IPLEDGER_TEST_VERBOSE)
      console.log(`${Date.now() - started} ms: ${commands}\n${result.stdout.slice(-1500)}${result.stderr}`);
    if (result.code)
      throw new Error(`${commands}\n${result.stdout.slice(-3000)}\n${result.stderr}\n${this.cloud.faults.join("\n")}`);
    return result.stdout;
  }

  /** Runs the shell blocks under a heading of the page: all of them, or those with the given numbers. */
  follow(heading, numbers, variables) {
    const blocks = blocksOf("deploy.md", `${heading}\n`);
    return this.sh((numbers?.map((number) => blocks[number]) ?? blocks).join("\n"), variables);
  }

  /** What `terraform apply` would do now, as "action address". */
  async plan() {
    const { resource_changes } = JSON.parse(await this.sh("terraform plan -out=plan >&2; terraform show -json plan"));
    return resource_changes.flatMap(({ address, change: { actions } }) =>
      actions[0] === "no-op" ? [] : [`${actions.join("-")} ${address.replace("module.ipledger.", "")}`],
    );
  }
}
