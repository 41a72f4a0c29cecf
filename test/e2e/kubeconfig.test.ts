/** Gives each kubeconfig to the real kubectl and to ipledger, and compares who the API server takes them for. */
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer as createHttpsServer } from "node:https";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { parse, stringify } from "yaml";
import { connect } from "../../shared/host/assemble.ts";
import { kubeconfigEndpoints } from "../../shared/kube/kubeconfig/endpoint.ts";
import { ControlPlane } from "../../testkit/control-plane.ts";
import { findProgram, obtainServers } from "../../testkit/servers.ts";
import { ipledger } from "../support/processes.ts";
import { startProxies } from "../support/proxies.ts";
import { scratch } from "../support/scratch.ts";

const WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const REVIEW = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" };
const V1 = "client.authentication.k8s.io/v1";
const folder = scratch();
const at = (name) => join(folder, name);
const base64Of = (name) => readFileSync(at(name), "base64");
const the = {};

function put(name, text) {
  mkdirSync(dirname(at(name)), { recursive: true });
  writeFileSync(at(name), text, { mode: 0o755 });
  return at(name);
}

beforeAll(async () => {
  const servers = await obtainServers(console.error);
  for (const [name, more] of [
    ["carol", ""],
    ["root", ""],
    ["intermediate", "-CA root.crt -CAkey root.key"],
    ["company", "-CA intermediate.crt -CAkey intermediate.key -addext subjectAltName=DNS:company.test"],
  ]) {
    const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=${name} -keyout ${name}.key -out ${name}.crt ${more}`;
    execFileSync("openssl", request.trim().split(" "), { cwd: folder, stdio: "pipe" });
  }
  the.plane = await ControlPlane.create(servers, folder);
  writeFileSync(
    at("tokens.csv"),
    "alice-token,alice,1,system:masters\nbob-token,bob,2\ne30.eyJleHAiOjk5OTk5OTk5OTl9.e30,olga,3\n",
    { flag: "a" },
  );
  await the.plane.start({
    "client-ca-file": at("carol.crt"),
    "tls-sni-cert-key": `${at("company.crt")},${at("company.key")}:company.test`,
  });
  the.kubectl = findProgram("kubectl", [dirname(servers.apiServer)]);
  the.proxies = await startProxies();
  put("bob.token", "bob-token\n");
  put("empty", "");
  put("review.json", JSON.stringify(REVIEW));
  put(
    "bin/login",
    `#!/bin/sh\nprintf '%s' "$KUBERNETES_EXEC_INFO" > ${at("info")}\necho >> ${at("runs")}\nprintf '%s' "$1$ANSWER"\n`,
  );
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => Promise.all([the.plane?.stop(), the.proxies?.stop()]));

const server = (host = "127.0.0.1") => `https://${host}:${the.plane.ports.api}`;
const ALICE = { token: "alice-token" };
const CAROL = { "client-certificate": "carol.crt", "client-key": "carol.key" };
const config = (user = ALICE, cluster = {}, rest = {}) => ({
  "current-context": "c",
  contexts: [{ name: "c", context: { cluster: "k", user: "u" } }],
  clusters: [{ name: "k", cluster: { server: server(), "certificate-authority": "apiserver.crt", ...cluster } }],
  users: [{ name: "u", user }],
  ...rest,
});
const NO_CA = { "certificate-authority": undefined };
const answer = (status, apiVersion = V1) => JSON.stringify({ apiVersion, kind: "ExecCredential", status });
const exec = (more = {}, status = { token: "bob-token" }) => ({
  exec: { apiVersion: V1, command: "./bin/login", args: [answer(status)], interactiveMode: "Never", ...more },
});
/** Go does not count 0.0.0.0 as loopback, so it would use a proxy for it. A direct connection to it reaches loopback. */
const remote = (host = "0.0.0.0", more = {}) =>
  config(ALICE, { server: server(host), "tls-server-name": "kubernetes", ...more });
const proxied = (more = {}) => ({ HTTPS_PROXY: `http://${the.proxies.http}`, ...more });

/** By name: the user that both must sign in as, or what ipledger's refusal must name; then the files and the environment. */
const CASES = {
  "a token": ["alice", () => [config()]],
  "JSON, with a byte order mark": ["alice", () => [`\ufeff${JSON.stringify(config())}`]],
  "CRLF, null lists and unknown fields": [
    "alice",
    () => [
      stringify(config({ ...ALICE, x: 1, "as-groups": null }, { extensions: null }, { preferences: {} })).replaceAll(
        "\n",
        "\r\n",
      ),
    ],
  ],
  "another apiVersion": [/apiVersion/, () => [config(ALICE, {}, { apiVersion: "v2", kind: "Config" })]],
  "broken YAML": [/line \d+: is not YAML/, () => ["users: [{token: secret\n"]],
  "a password that looks like a YAML alias": [/put quotes/, () => ["users: [{name: u, user: {password: *secret}}]\n"]],
  "a wrong token": [/401/, () => [config({ token: "wrong" })]],
  tokenFile: ["bob", () => [config({ tokenFile: "bob.token" })]],
  "tokenFile beside a token": ["bob", () => [config({ ...ALICE, tokenFile: "bob.token" })]],
  "a missing tokenFile beside a token": ["alice", () => [config({ ...ALICE, tokenFile: "nope" })]],
  "a missing tokenFile": [/tokenFile/, () => [config({ tokenFile: "nope" })]],
  "an empty tokenFile": [/tokenFile/, () => [config({ tokenFile: "empty" })]],
  "a user with nothing": [/has no token/, () => [config({})]],
  "a user that does not exist": [/no user "u"/, () => [config(ALICE, {}, { users: [] })]],
  "a token and a password": [/token or username/, () => [config({ ...ALICE, username: "a", password: "b" })]],
  "a client certificate": ["carol", () => [config(CAROL)]],
  "a client certificate as data": [
    "carol",
    () => [config({ "client-certificate-data": base64Of("carol.crt"), "client-key-data": base64Of("carol.key") })],
  ],
  "a client certificate twice": [
    /client-certificate-data/,
    () => [config({ ...CAROL, "client-certificate-data": base64Of("carol.crt") })],
  ],
  "a client certificate without its key": [/client-key/, () => [config({ "client-certificate": "carol.crt" })]],
  impersonation: [
    "dave",
    () => [
      config({
        ...ALICE,
        as: "dave",
        "as-uid": "7",
        "as-groups": ["g", "h"],
        "as-user-extra": { "example.com/a": ["p", "q"] },
      }),
    ],
  ],
  "as-groups without as": [/as-groups/, () => [config({ ...ALICE, "as-groups": ["g"] })]],
  "the oidc auth-provider": [
    "olga",
    () => [
      config({
        "auth-provider": {
          name: "oidc",
          config: { "idp-issuer-url": server(), "client-id": "c", "id-token": "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30" },
        },
      }),
    ],
  ],
  "the gcp auth-provider": [/auth-provider: "gcp"/, () => [config({ "auth-provider": { name: "gcp" } })]],

  "a CA as data": [
    "alice",
    () => [config(ALICE, { ...NO_CA, "certificate-authority-data": base64Of("apiserver.crt") })],
  ],
  "a CA twice": [
    /certificate-authority-data/,
    () => [config(ALICE, { "certificate-authority-data": base64Of("apiserver.crt") })],
  ],
  "another CA": [/certificate/, () => [config(ALICE, { "certificate-authority": "carol.crt" })]],
  "a missing CA file": [/certificate-authority/, () => [config(ALICE, { "certificate-authority": "nope" })]],
  "no CA": [/certificate/, () => [config(ALICE, NO_CA)]],
  "a CA that is not self-signed": [
    "alice",
    () => [config(ALICE, { "certificate-authority": "intermediate.crt", "tls-server-name": "company.test" })],
  ],
  "no CA, and SSL_CERT_FILE": ["alice", () => [config(ALICE, NO_CA), { SSL_CERT_FILE: at("apiserver.crt") }]],
  "no CA, and SSL_CERT_DIR": [
    "alice",
    () => [config(ALICE, NO_CA), { SSL_CERT_DIR: dirname(put("roots/one.pem", readFileSync(at("apiserver.crt")))) }],
  ],
  "another CA, and SSL_CERT_FILE": [
    /certificate/,
    () => [config(ALICE, { "certificate-authority": "carol.crt" }), { SSL_CERT_FILE: at("apiserver.crt") }],
  ],
  "insecure-skip-tls-verify": ["alice", () => [config(ALICE, { ...NO_CA, "insecure-skip-tls-verify": true })]],
  "insecure-skip-tls-verify with a CA": [/insecure-skip/, () => [config(ALICE, { "insecure-skip-tls-verify": true })]],
  "tls-server-name": ["alice", () => [remote()]],
  "a wrong tls-server-name": [/altnames/, () => [config(ALICE, { "tls-server-name": "other" })]],
  "a server without a scheme": [
    /server: must be a URL/,
    () => [config(ALICE, { server: server().slice("https://".length) })],
  ],
  "a server with a slash, and disable-compression": [
    "alice",
    () => [config(ALICE, { server: `${server()}/`, "disable-compression": true })],
  ],

  "an empty file first": ["alice", () => ["", config()]],
  "a missing file, and an empty entry": ["alice", () => [config(), { KUBECONFIG: `${at("nope")}::${at("0.yaml")}` }]],
  "one user in two files": [
    "bob",
    () => [{ users: [{ name: "u", user: { token: "bob-token" } }] }, config({ ...ALICE, as: "dave" })],
  ],
  "two current contexts": [
    "bob",
    () => [
      {
        "current-context": "d",
        contexts: [{ name: "d", context: { cluster: "k", user: "b" } }],
        users: [{ name: "b", user: { token: "bob-token" } }],
      },
      config(),
    ],
  ],
  "one user twice in a file": [
    /"u" twice/,
    () => [config(ALICE, {}, { users: [0, 1].map(() => ({ name: "u", user: ALICE })) })],
  ],
  "a context that does not exist": [
    /no context "cc"; did you mean "c"/,
    () => [config(ALICE, {}, { "current-context": "cc" })],
  ],

  "an exec plugin beside the file": ["bob", () => [config(exec())]],
  "an exec plugin in PATH, with env": [
    "bob",
    () => [
      config(exec({ command: "login", args: null, env: [{ name: "ANSWER", value: answer({ token: "bob-token" }) }] })),
      { PATH: `${at("bin")}:${process.env.PATH}` },
    ],
  ],
  provideClusterInfo: [
    "bob",
    () => [
      config(exec({ provideClusterInfo: true }), {
        "tls-server-name": "kubernetes",
        extensions: [{ name: "client.authentication.k8s.io/exec", extension: { audience: "a" } }],
      }),
    ],
  ],
  "an exec plugin of v1beta1": [
    "bob",
    () => [
      config(
        exec({
          apiVersion: `${V1}beta1`,
          interactiveMode: undefined,
          args: [answer({ token: "bob-token" }, `${V1}beta1`)],
        }),
      ),
    ],
  ],
  "an exec plugin of v1alpha1": [/apiVersion/, () => [config(exec({ apiVersion: `${V1}alpha1` }))]],
  "an exec plugin that answers in another version": [/apiVersion/, () => [config(exec({ apiVersion: `${V1}beta1` }))]],
  "an exec plugin without interactiveMode": [/interactiveMode/, () => [config(exec({ interactiveMode: undefined }))]],
  "an exec plugin that needs a terminal": [/no terminal/, () => [config(exec({ interactiveMode: "Always" }))]],
  "an exec plugin that gives a certificate": [
    "carol",
    () => [
      config(
        exec(
          {},
          {
            clientCertificateData: readFileSync(at("carol.crt"), "utf8"),
            clientKeyData: readFileSync(at("carol.key"), "utf8"),
          },
        ),
      ),
    ],
  ],
  "an exec plugin that gives nothing": [/neither a token/, () => [config(exec({}, {}))]],
  "an exec plugin that fails": [/false ended with 1/, () => [config(exec({ command: "false" }))]],
  "an exec plugin that is missing": [
    /nope.*Install it/,
    () => [config(exec({ command: "nope", installHint: "Install it" }))],
  ],
  "an exec plugin beside a token": ["alice", () => [config({ ...ALICE, ...exec() })]],

  HTTPS_PROXY: ["alice via http api.example.test", () => [remote("api.example.test"), proxied()]],
  "https_proxy, with a password and no scheme": [
    "alice via http 0.0.0.0 Basic dTpw",
    () => [remote(), { https_proxy: `u:p@${the.proxies.http}` }],
  ],
  "HTTP_PROXY alone": ["alice", () => [remote(), { HTTP_PROXY: `http://${the.proxies.http}` }]],
  "HTTPS_PROXY for loopback": ["alice", () => [config(), proxied()]],
  "NO_PROXY with the address": ["alice", () => [remote(), proxied({ NO_PROXY: "a.test, 0.0.0.0" })]],
  "no_proxy with a CIDR": ["alice", () => [remote(), proxied({ no_proxy: "0.0.0.0/8" })]],
  "NO_PROXY with a star": ["alice", () => [remote(), proxied({ NO_PROXY: "*" })]],
  "NO_PROXY with the port": ["alice", () => [remote(), proxied({ NO_PROXY: `0.0.0.0:${the.plane.ports.api}` })]],
  "NO_PROXY with another port": ["alice via http 0.0.0.0", () => [remote(), proxied({ NO_PROXY: "0.0.0.0:1" })]],
  "NO_PROXY with near misses": [
    "alice via http example.test",
    () => [remote("example.test"), proxied({ NO_PROXY: ".example.test,ample.test" })],
  ],
  "proxy-url, whatever NO_PROXY says": [
    "alice via http 127.0.0.1",
    () => [config(ALICE, { "proxy-url": `http://${the.proxies.http}` }), { NO_PROXY: "*" }],
  ],
  "a SOCKS proxy": [
    "alice via socks api.example.test",
    () => [remote("api.example.test", { "proxy-url": `socks5://${the.proxies.socks}` })],
  ],
  "an IPv6 server behind a proxy": ["alice via http [fd00::1]", () => [remote("[fd00::1]"), proxied()]],
  "a SOCKS proxy to an address that the certificate has": [
    "alice via socks 10.96.0.1",
    () => [config(ALICE, { server: server("10.96.0.1"), "proxy-url": `socks5://${the.proxies.socks}` })],
  ],
  "a SOCKS proxy to an address that the certificate lacks": [
    /altnames/,
    () => [config(ALICE, { server: server("192.0.2.1"), "proxy-url": `socks5://${the.proxies.socks}` })],
  ],
  "a proxy of another kind": [/proxy-url/, () => [config(ALICE, { "proxy-url": "ftp://127.0.0.1" })]],
};

/** Writes the files, and sets the environment: the last part, if its keys are variables. */
function arrange(parts) {
  const isEnvironment = (part) => typeof part === "object" && /^[A-Z]|_proxy$/.test(Object.keys(part)[0]);
  const files = parts
    .filter((part) => !isEnvironment(part))
    .map((part, i) => put(`${i}.yaml`, typeof part === "string" ? part : stringify(part)));
  const unset = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
  for (const name of [...unset, "KUBERNETES_SERVICE_HOST"]) vi.stubEnv(name, undefined);
  for (const entry of Object.entries({ KUBECONFIG: files.join(":"), ...parts.find(isEnvironment) }))
    vi.stubEnv(...entry);
}

/** Who the server took it for, which proxies it used, and what its plugin was told. */
async function outcomeOf(signIn) {
  rmSync(at("info"), { force: true });
  const result = await signIn().catch((error) => error);
  const [proxies, info] = [the.proxies.takeAsked(), existsSync(at("info")) && JSON.parse(readFileSync(at("info")))];
  return result instanceof Error ? result : { user: JSON.parse(result).status.userInfo, proxies, info };
}

const ask = (kube) => kube.send({ method: "POST", path: WHO_AM_I, body: REVIEW });

it.each(Object.keys(CASES))("agrees with kubectl on %s", async (name) => {
  const [expected, parts] = CASES[name];
  arrange(parts());
  const theirs = await outcomeOf(async () => {
    const running = promisify(execFile)(the.kubectl, ["create", "--raw", WHO_AM_I, "-f", at("review.json")]);
    running.child.stdin.end();
    return (await running).stdout;
  });
  const kube = connect({});
  const ours = await outcomeOf(() => ask(kube));
  kube.transport.close();
  if (expected instanceof RegExp) {
    expect([theirs instanceof Error, ours.message]).toEqual([true, expect.stringMatching(expected)]);
    expect(ours.message).not.toMatch(/secret|-token/);
  } else {
    expect(ours).toEqual(theirs);
    expect([ours.user.username, ...ours.proxies].join(" via ")).toBe(expected);
  }
});

it.each([
  ["does not expire", { token: "bob-token" }, 1],
  ["has expired", { token: "bob-token", expirationTimestamp: "2020-01-01T00:00:00Z" }, 3],
  ["is refused", { token: "wrong" }, 4],
])("runs a plugin again only when it must, for a token that %s", async (_, status, runs) => {
  arrange([config(exec({}, status))]);
  put("runs", "");
  const kube = connect({});
  for (const _ of [0, 1, 2]) await ask(kube).catch(() => {});
  kube.transport.close();
  expect(readFileSync(at("runs"), "utf8")).toHaveLength(runs);
});

// The kubectl of these tests is older than the policy, so it cannot be asked.
it.each([
  ["DenyAll", undefined, /DenyAll forbids/],
  ["Allowlist", [{ command: "other" }], /Allowlist forbids/],
  ["Allowlist", [{ command: at("login") }], /Allowlist forbids/],
  ["Allowlist", undefined, /go together/],
  ["Denyall", undefined, /credentialPluginPolicy/],
  ["Allowlist", [{ command: "login" }]],
  ["Allowlist", [{ name: at("bin/login") }]],
  ["AllowAll"],
])(
  "honours kuberc's policy %s with the list %j",
  async (credentialPluginPolicy, credentialPluginAllowlist, refusal) => {
    const preference = { apiVersion: "kubectl.config.k8s.io/v1beta1", kind: "Preference" };
    put("home/.kube/kuberc", stringify({ ...preference, credentialPluginPolicy, credentialPluginAllowlist }));
    const signIn = async (more) => {
      arrange([
        config(exec()),
        { HOME: at("home"), PATH: `${at("bin")}:${process.env.PATH}`, KUBERC: undefined, ...more },
      ]);
      const kube = connect({});
      return outcomeOf(() => ask(kube)).finally(() => kube.transport.close());
    };
    const bob = { user: { username: "bob" } };
    expect(await signIn()).toMatchObject(refusal ? { message: expect.stringMatching(refusal) } : bob);
    expect(existsSync(at("info"))).toBe(!refusal);
    expect(await signIn({ KUBERC: "off" })).toMatchObject(bob);
  },
);

it("shows a plugin's prompt, and waits for a sign-in that takes longer than a request may", {
  tags: ["slow"],
}, async () => {
  const script = `echo "Open the link" >&2; sleep 12; echo '${answer(ALICE)}'`;
  arrange([config(exec({ command: "sh", args: ["-c", script] }))]);
  expect(await ipledger(["doctor"], { cwd: scratch() })).toMatchObject({ code: 0, stderr: "Open the link\n" });
});

describe("an oidc token that has expired", () => {
  const issuer = { grants: [] };
  const jwt = (claims) =>
    [{ alg: "RS256" }, claims, {}].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");

  /** Its issuer has a private CA, wants the client's secret, and takes each refresh token once. */
  async function arrangeExpired(more) {
    const server = createHttpsServer({
      cert: readFileSync(at("apiserver.crt")),
      key: readFileSync(at("apiserver.key")),
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close());
    const url = `https://127.0.0.1:${server.address().port}`;
    const fresh = jwt({ iss: url, aud: "c", sub: "olga", iat: Math.floor(Date.now() / 1000), exp: 9999999999 });
    issuer.grants = [];
    server.on("request", async (request, response) => {
      const answer = (status, body) =>
        response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
      if (request.url !== "/token") return answer(200, { issuer: url, token_endpoint: `${url}/token` });
      const form = new URLSearchParams(await text(request));
      const hasSecret =
        form.get("client_secret") === "secret" || request.headers.authorization === `Basic ${btoa("c:secret")}`;
      if (!hasSecret || form.get("refresh_token") !== "first-token" || issuer.grants.push(1) > 1)
        return answer(400, { error: "invalid_grant" });
      answer(200, { access_token: "a", token_type: "Bearer", id_token: fresh, refresh_token: "second-token" });
    });
    const settings = {
      ...{
        "idp-issuer-url": url,
        "idp-certificate-authority": at("apiserver.crt"),
        "client-id": "c",
        "client-secret": "secret",
      },
      ...{ "id-token": jwt({ exp: 1 }), "refresh-token": "first-token", ...more },
    };
    arrange([`# A comment.\n${stringify(config({ "auth-provider": { name: "oidc", config: settings } }))}`]);
    return { ...settings, "id-token": fresh, "refresh-token": "second-token" };
  }
  const saved = () => parse(readFileSync(at("0.yaml"), "utf8")).users[0].user["auth-provider"].config;

  it("is refreshed once for all who need it, and saved as kubectl saves it", async () => {
    const byKubectl = await arrangeExpired();
    await promisify(execFile)(the.kubectl, ["get", "--raw", "/api"]).catch(() => {});
    expect(saved()).toEqual(byKubectl);

    const expected = await arrangeExpired();
    const endpoints = await Promise.all([1, 2].map(() => kubeconfigEndpoints({})(false)));
    endpoints.push(await kubeconfigEndpoints({})(false));
    expect(endpoints.map(({ headers }) => headers.authorization)).toEqual(
      Array(3).fill(`Bearer ${expected["id-token"]}`),
    );
    expect([saved(), issuer.grants.length]).toEqual([expected, 1]);
    expect(readFileSync(at("0.yaml"), "utf8")).toMatch(/^# A comment/);
  });

  it("is refreshed by the built command", async () => {
    const expected = await arrangeExpired();
    await ipledger(["doctor"], { cwd: folder });
    expect(saved()).toEqual(expected);
  });

  it.each([
    [{ "refresh-token": "void-token" }, "the issuer says invalid_grant"],
    [{ "refresh-token": "" }, "it has no refresh-token"],
  ])("says why it cannot be refreshed, and leaves the file alone: %j", async (more, cause) => {
    await arrangeExpired(more);
    const before = readFileSync(at("0.yaml"), "utf8");
    await expect(kubeconfigEndpoints({})(false)).rejects.toThrow(
      `auth-provider: its id-token has expired, and cannot be refreshed: ${cause}`,
    );
    expect(readFileSync(at("0.yaml"), "utf8")).toBe(before);
  });
});
