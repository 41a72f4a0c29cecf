/** A cluster of the rehearsal: a real API server and token controller, and a kubelet's part for the chart's pods. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ControlPlane } from "../../testkit/control-plane.ts";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { obtainServers } from "../../testkit/servers.ts";
import { TestCluster } from "../support/cluster.ts";
import { crdsOf } from "../support/crds.ts";
import { scratch } from "../support/scratch.ts";
import { startGateway } from "./gateway.ts";

const DEPLOYMENT = "/apis/apps/v1/namespaces/ipledger/deployments/ipledger";

export class Site extends TestCluster {
  pods = [];

  /** `images` has the path of the `ipledger` command for each image. `cloud` collects the pods, and any faults. */
  async open(cloud, images, ...crdSets) {
    Object.assign(this, { cloud, images, servers: await obtainServers(console.error) });
    this.plane = await ControlPlane.create(this.servers, scratch());
    await this.plane.start();
    await this.install(crdsOf(...crdSets));
    const file = (name) => join(this.plane.folder, name);
    this.controllers = new Daemon(join(dirname(this.servers.apiServer), "kube-controller-manager"), [
      ...[
        `--kubeconfig=${this.plane.kubeconfig}`,
        "--controllers=serviceaccount-token-controller",
        "--leader-elect=false",
      ],
      ...[
        "--secure-port=0",
        `--service-account-private-key-file=${file("accounts.key")}`,
        `--root-ca-file=${file("apiserver.crt")}`,
      ],
    ]);
    this.kubelet = this.keepPod().catch((error) => cloud.faults.push(error.stack));
    return this;
  }

  retirePods() {
    return Promise.all(this.pods.map((pod) => pod.retire()));
  }

  async stop() {
    this.isStopping = true;
    await this.kubelet;
    await Promise.all([this.retirePods(), this.controllers.stop(), super.stop()]);
  }

  async keepPod() {
    for (let running = ""; !this.isStopping; await sleep(200)) {
      const deployment = await this.send("GET", DEPLOYMENT).catch(() => undefined);
      const { uid, generation } = deployment?.metadata ?? {};
      if (running !== `${uid} ${generation}`) {
        await this.retirePods();
        this.pods = [];
        for (let n = 0; n < (deployment?.spec.replicas ?? 0); n++)
          this.pods.push(await this.startPod(deployment.spec.template.spec));
        running = `${uid} ${generation}`;
      }
      if (!deployment || deployment.status.observedGeneration === generation) continue;
      if ((await Promise.all(this.pods.map((pod) => pod.isReady()))).includes(false)) continue;
      const { replicas } = deployment.spec;
      const conditions = [
        { type: "Available", status: "True" },
        { type: "Progressing", status: "True", reason: "NewReplicaSetAvailable" },
      ];
      const counts = { replicas, updatedReplicas: replicas, readyReplicas: replicas, availableReplicas: replicas };
      await this.send("PATCH", `${DEPLOYMENT}/status`, {
        status: { observedGeneration: generation, ...counts, conditions },
      });
    }
  }

  /** The pod's volumes go under a scratch folder, and whatever names a path in them is pointed there. */
  async startPod({ serviceAccountName, volumes, containers: [{ image, args, env, volumeMounts, readinessProbe }] }) {
    const [root, port, files] = [scratch(), await freePort(), new Map()];
    const moved = (text) =>
      volumeMounts.reduce((each, { mountPath }) => each.replaceAll(`${mountPath}/`, `${root}${mountPath}/`), text);
    const tokenFor = async (...audiences) =>
      (
        await this.send("POST", `/api/v1/namespaces/ipledger/serviceaccounts/${serviceAccountName}/token`, {
          spec: { audiences },
        })
      ).status.token;
    for (const { name, mountPath } of volumeMounts) {
      const { configMap, projected } = volumes.find((volume) => volume.name === name);
      const data = configMap ? (await this.get("ConfigMap", `ipledger/${configMap.name}`)).data : {};
      for (const { serviceAccountToken: token, secret } of projected?.sources ?? []) {
        if (token) data[token.path] = await tokenFor(token.audience);
        const stored = secret && (await this.send("GET", `/api/v1/namespaces/ipledger/secrets/${secret.name}`));
        for (const { key, path } of secret?.items ?? [])
          data[path] = Buffer.from(stored.data[key], "base64").toString();
      }
      for (const [key, text] of Object.entries(data)) files.set(join(root, mountPath, key), moved(text));
    }
    for (const [file, text] of files) {
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, text);
    }
    const own = Object.fromEntries((env ?? []).map(({ name, value }) => [name, moved(value)]));
    const { audience, credential_source } = JSON.parse(files.get(own.GOOGLE_APPLICATION_CREDENTIALS) ?? "{}");
    const { control, front } = this.cloud;
    const gateway =
      audience && (await startGateway(control, () => control.exchange(audience, files.get(credential_source.file))));
    const KUBECONFIG = this.plane.writeKubeconfig("pod", await tokenFor());
    const onLoopback = args.map((arg) => moved(arg).replace(/^--health=.*/, `--health=127.0.0.1:${port}`));
    const options = {
      keepBytes: 1e6,
      env: { ...front?.env, ...gateway?.env, ...own, KUBECONFIG, HOME: root },
    };
    const pod = new Daemon(process.execPath, [this.images[image], ...onLoopback], options);
    this.cloud.processes.push(pod);
    return Object.assign(pod, {
      isReady: () =>
        fetch(`http://127.0.0.1:${port}${readinessProbe.httpGet.path}`).then(
          ({ ok }) => ok,
          () => false,
        ),
      retire: () => pod.stop().then(gateway?.stop),
    });
  }
}
