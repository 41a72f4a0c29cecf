import { generateKeyPairSync, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { systemClock } from "../shared/base/clock.ts";
import { HttpsTransport } from "../shared/kube/https-transport.ts";
import { Kube, NAMESPACE } from "../shared/kube/index.ts";
import { kubeconfigEndpoints } from "../shared/kube/kubeconfig/endpoint.ts";
import { Daemon, freePort } from "./processes.ts";
import type { Servers } from "./servers.ts";

/** A real etcd and kube-apiserver on loopback, with RBAC and no nodes or controllers. All its files are in `folder`. */
export class ControlPlane {
  readonly kubeconfig: string;
  readonly admin: Kube;

  private daemons: Daemon[] = [];

  protected constructor(
    private readonly servers: Servers,
    readonly folder: string,
    readonly ports: { api: number; etcd: number; peer: number },
    readonly adminToken: string,
  ) {
    this.kubeconfig = this.writeKubeconfig("admin", this.adminToken);
    this.admin = new Kube(
      new HttpsTransport(kubeconfigEndpoints({ kubeconfig: this.kubeconfig }), systemClock),
      systemClock,
    );
  }

  static async create(servers: Servers, folder: string): Promise<ControlPlane> {
    const [adminToken, { privateKey }] = [randomUUID(), generateKeyPairSync("ec", { namedCurve: "P-256" })];
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    writeFileSync(join(folder, "tokens.csv"), `${adminToken},admin,admin,system:masters\n`);
    writeFileSync(join(folder, "accounts.key"), privateKey.export({ type: "sec1", format: "pem" }));
    const ports = { api: await freePort(), etcd: await freePort(), peer: await freePort() };
    return new ControlPlane(servers, folder, ports, adminToken);
  }

  /** Also after `stop`, on the same data and ports. */
  async start(moreFlags: Record<string, string> = {}): Promise<void> {
    const [client, peer] = [`http://127.0.0.1:${this.ports.etcd}`, `http://127.0.0.1:${this.ports.peer}`];
    const file = (name: string): string => join(this.folder, name);
    await this.launch(this.servers.etcd, async () => (await fetch(`${client}/health`)).ok, {
      "data-dir": file("etcd"),
      "listen-client-urls": client,
      "advertise-client-urls": client,
      "listen-peer-urls": peer,
      "initial-advertise-peer-urls": peer,
      "initial-cluster": `default=${peer}`,
    });
    const isReady = async (): Promise<unknown> =>
      existsSync(file("apiserver.key")) &&
      (await this.admin.send({ method: "GET", path: "/readyz" })) &&
      (await this.admin.get(NAMESPACE, { name: "kube-system" })) &&
      this.admin.get(NAMESPACE, { name: "default" });
    await this.launch(this.servers.apiServer, isReady, {
      "etcd-servers": client,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "secure-port": `${this.ports.api}`,
      "endpoint-reconciler-type": "none",
      "cert-dir": this.folder,
      "token-auth-file": file("tokens.csv"),
      "authorization-mode": "RBAC",
      "service-account-issuer": "https://127.0.0.1",
      "service-account-key-file": file("accounts.key"),
      "service-account-signing-key-file": file("accounts.key"),
      "service-cluster-ip-range": "10.96.0.0/24",
      // As on OpenShift, where setting `blockOwnerDeletion` takes a permission of its own.
      "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
      "disable-admission-plugins": "ServiceAccount",
      ...moreFlags,
    });
    this.writeKubeconfig("admin", this.adminToken);
  }

  async stop(): Promise<void> {
    await Promise.all(this.daemons.splice(0).map((daemon) => daemon.stop()));
  }

  writeKubeconfig(user: string, token: string, port = this.ports.api): string {
    const file = join(this.folder, `${user}.kubeconfig`);
    const ca = join(this.folder, "apiserver.crt");
    const cluster = {
      server: `https://127.0.0.1:${port}`,
      // A deployed function takes no path, and the file exists only once the API server has started.
      ...(existsSync(ca)
        ? { "certificate-authority-data": readFileSync(ca, "base64") }
        : { "certificate-authority": ca }),
    };
    const contexts = [{ name: "local", context: { cluster: "local", user } }];
    const config = { clusters: [{ name: "local", cluster }], users: [{ name: user, user: { token } }], contexts };
    writeFileSync(file, stringify({ apiVersion: "v1", kind: "Config", "current-context": "local", ...config }));
    return file;
  }

  private launch(program: string, isReady: () => Promise<unknown>, flags: Record<string, string>): Promise<void> {
    const daemon = new Daemon(
      program,
      Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`),
    );
    this.daemons.push(daemon);
    return daemon.ready(isReady);
  }
}
