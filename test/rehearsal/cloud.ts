/** A stand-in project that runs what Terraform creates in it, and knows nothing else of the wiring. */
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Firestore } from "@google-cloud/firestore";
import { unzipSync } from "fflate";
import { launchFunction } from "../../testkit/built-function.ts";
import { callPubSub } from "../../testkit/emulators.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";
import { newFirestore } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { toolPath } from "../support/tools.ts";
import { agentOf, Control, PROJECT_NUMBER } from "./control.ts";
import { Refused, startFront } from "./front.ts";
import { startGateway } from "./gateway.ts";

const PUBSUB_AGENT = agentOf("gcp-sa-pubsub");

export class Cloud {
  project = newFirestore().firestore.project;
  control = new Control(this.project, this);
  /** What went wrong in the stand-in, or what a process asked of another host. */
  faults = [];
  /** By a function's address: its process. */
  instances = new Map();
  /** Every process that has run, for its log. */
  processes = [];
  /** "cold" until the first function has been deployed, and "warming" meanwhile. */
  region = "cold";
  backups = new Map();
  mounts = [];

  static async start() {
    const cloud = new Cloud();
    cloud.front = await startFront((request) => cloud.control.answer(request), cloud.faults);
    cloud.pushes = await serveOnLoopback("text/plain", ({ url }, body) =>
      cloud.push(url.slice(1), body).catch(() => ({ status: 403, body: "" })),
    );
    return cloud;
  }

  /** As a project in which functions have been deployed before. */
  warmUp() {
    this.region = "warm";
    for (const domain of ["gcp-sa-pubsub", "serverless-robot-prod"]) this.control.agents.add(agentOf(domain));
  }

  async stop() {
    for (const name of [...this.control.resources.keys()]) await this.remove(name);
    for (const server of [this.front, this.pushes]) server.stop();
  }

  async put(name, resource, isNew) {
    const collection = name.split("/").at(-2);
    if (collection === "functions") await this.deploy(resource, isNew);
    if (collection === "versions") for (const mount of this.mounts) mount();
    if (collection === "topics" && isNew) await callPubSub("PUT", name);
    if (collection !== "subscriptions") return;
    if (resource.deadLetterPolicy) this.control.get(resource.deadLetterPolicy.deadLetterTopic);
    const pushConfig = resource.pushConfig?.pushEndpoint && { pushEndpoint: `${this.pushes.url}/${name}` };
    if (isNew)
      await callPubSub("PUT", name, {
        topic: resource.topic,
        ackDeadlineSeconds: resource.ackDeadlineSeconds,
        pushConfig,
      });
  }

  async remove(name) {
    const collection = name.split("/").at(-2);
    if (collection === "topics" || collection === "subscriptions") await callPubSub("DELETE", name);
    if (collection === "functions") await this.instances.get(this.control.get(name).serviceConfig.uri)?.retire();
  }

  /** The emulator ignores filters and identities, so they are applied here, between it and the function. */
  async push(subscription, body) {
    const { iam } = this.control;
    const { filter, pushConfig, deadLetterPolicy } = this.control.get(subscription);
    const [, attribute, wanted] = /^attributes\.(\w+) = "(.*)"$/.exec(filter);
    if (JSON.parse(body).message.attributes?.[attribute] !== wanted) return { status: 204, body: "" };
    const { pushEndpoint, oidcToken } = pushConfig;
    iam.require(
      PUBSUB_AGENT,
      "iam.serviceAccounts.getOpenIdToken",
      `${iam.project}/serviceAccounts/${oidcToken.serviceAccountEmail}`,
    );
    const request = { method: "POST", headers: { "content-type": "application/json" }, body };
    const { status } = await this.call(pushEndpoint, oidcToken, request);
    // No message fails often enough here to be dead-lettered. These are the grants that it would take.
    if (this.control.iam.policies.has(subscription)) {
      iam.require(PUBSUB_AGENT, "pubsub.subscriptions.consume", subscription);
      iam.require(PUBSUB_AGENT, "pubsub.topics.publish", deadLetterPolicy.deadLetterTopic);
    }
    return { status, body: "" };
  }

  /** What Cloud Scheduler does when every job is due. */
  async runJobs() {
    for (const { pubsubTarget, httpTarget } of this.control.all("jobs")) {
      const { topicName, data, attributes } = pubsubTarget ?? {};
      if (pubsubTarget) await callPubSub("POST", `${topicName}:publish`, { messages: [{ data, attributes }] });
      else await this.call(httpTarget.uri, httpTarget.oidcToken, { method: httpTarget.httpMethod });
    }
  }

  /** Calls a function, as Cloud Run lets an account do. */
  call(url, { serviceAccountEmail, audience }, request) {
    const { origin, pathname } = new URL(url);
    const instance = this.instances.get(origin);
    if (audience !== origin) throw new Refused(401, "wrong audience");
    this.control.iam.require(`serviceAccount:${serviceAccountEmail}`, "run.routes.invoke", instance.service);
    return fetch(instance.url + pathname, request);
  }

  async deploy({ name, buildConfig, serviceConfig }, isNew) {
    if (isNew && this.region === "warming")
      throw new Refused(409, "another function is creating the bucket gcf-v2-sources");
    if (this.region === "cold") this.region = "warming";
    const folder = this.build(name, buildConfig);
    const member = `serviceAccount:${serviceConfig.serviceAccountEmail}`;
    const metadata = await serveOnLoopback("text/plain", ({ url }) => ({
      status: 200,
      headers: { "metadata-flavor": "Google" },
      body: url.includes("/token")
        ? JSON.stringify({ access_token: member, expires_in: 3600 })
        : url.includes("project-id")
          ? this.project
          : "googleapis.com",
    }));
    const gateway = await startGateway(this.control, () => member);
    const env = {
      ...{ ...this.front.env, ...gateway.env, ...this.withVolumes(serviceConfig, member) },
      ...{ GCE_METADATA_HOST: new URL(metadata.url).host, METADATA_SERVER_DETECTION: "assume-present" },
      ...{ HOME: folder, CLOUDSDK_CONFIG: folder, GOOGLE_CLOUD_PROJECT: this.project },
    };
    if (buildConfig.runtime !== "nodejs24" || buildConfig.entryPoint !== "reconcile")
      throw new Refused(400, "no such runtime or target");
    const instance = await launchFunction(folder, env, { node: toolPath("deploy", "bin", "node") });
    const retire = () => instance.stop().then(() => [metadata.stop(), gateway.stop()]);
    const before = this.instances.get(serviceConfig.uri);
    this.instances.set(
      serviceConfig.uri,
      Object.assign(instance, { retire, service: name.replace("/functions/", "/services/") }),
    );
    this.processes.push(instance);
    await before?.retire();
    this.region = "warm";
    this.control.agents.add(agentOf("serverless-robot-prod"));
  }

  /** Unzips the source, if the build account could have built it. test/deploy runs the buildpack's `npm ci`. */
  build(name, { source, serviceAccount, dockerRepository }) {
    const [{ iam }, { bucket, object }, region] = [this.control, source.storageSource, name.split("/")[3]];
    const builder = `serviceAccount:${serviceAccount.split("/").at(-1)}`;
    iam.require(
      builder,
      "storage.objects.get",
      `projects/_/buckets/gcf-v2-sources-${PROJECT_NUMBER}-${region}/objects/${object}`,
    );
    iam.require(builder, "artifactregistry.repositories.uploadArtifacts", dockerRepository ?? "gcf-artifacts");
    iam.require(builder, "logging.logEntries.create", iam.project);
    const folder = scratch();
    for (const [file, bytes] of Object.entries(
      unzipSync(this.control.get(`buckets/${bucket}/objects/${object}`).bytes),
    ))
      writeFileSync(join(folder, file), bytes);
    symlinkSync(packagePath("node_modules"), join(folder, "node_modules"));
    return folder;
  }

  /** Version 0.1 mounts its secrets. They go under a scratch folder, and the environment is pointed there. */
  withVolumes({ secretVolumes = [], environmentVariables }, member) {
    const root = scratch();
    const mount = () => {
      for (const { projectId, secret, mountPath, versions } of secretVolumes) {
        const file = join(root, mountPath, versions[0].path);
        const name = `projects/${projectId}/secrets/${secret}/versions/${versions[0].version}`;
        mkdirSync(dirname(file), { recursive: true });
        writeFileSync(file, Buffer.from(this.control.access({ name }, member).payload.data, "base64"));
      }
    };
    mount();
    this.mounts.push(mount);
    const moved = (value) =>
      secretVolumes.reduce((text, { mountPath }) => text.replaceAll(`"${mountPath}/`, `"${root}${mountPath}/`), value);
    return Object.fromEntries(Object.entries(environmentVariables).map(([key, value]) => [key, moved(value)]));
  }

  /** What the backup schedule of the database in use would do. Returns the backup's name. */
  async backUp() {
    const [{ name }] = this.control.all("backupSchedules");
    const firestore = new Firestore({ projectId: this.project, databaseId: name.split("/")[3] });
    const collections = await Promise.all((await firestore.listCollections()).map((each) => each.get()));
    const backup = `projects/${this.project}/locations/here/backups/${this.backups.size}`;
    this.backups.set(
      backup,
      collections.flatMap(({ docs }) => docs.map((each) => [each.ref.path, each.data()])),
    );
    await firestore.terminate();
    return backup;
  }

  async restore(backup, databaseId) {
    const firestore = new Firestore({ projectId: this.project, databaseId });
    for (const [path, data] of this.backups.get(backup)) await firestore.doc(path).set(data);
    await firestore.terminate();
  }
}
