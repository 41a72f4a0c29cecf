import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";
import { stopAfterTest } from "./fixtures.ts";

/** Google's metadata server and AWS's STS, on loopback. `env` points a process at them. */
export async function startKeylessIdentity(lifetimeMs = () => 3_600_000) {
  const exchanged = [];
  const failure = {};
  const metadata = await serveOnLoopback("text/plain", ({ url }) => {
    const audience = new URL(url, "http://127.0.0.1").searchParams.get("audience");
    const token = url.includes("/token")
      ? JSON.stringify({ access_token: "stand-in", expires_in: 3600 })
      : "googleapis.com";
    return {
      status: 200,
      headers: { "metadata-flavor": "Google" },
      body: audience ? `token-${exchanged.length}-for-${audience}` : token,
    };
  });
  const sts = await serveOnLoopback("text/xml", (_, body) => {
    if (failure.code)
      return {
        status: failure.status,
        body: `<ErrorResponse><Error><Code>${failure.code}</Code><Message>no</Message></Error></ErrorResponse>`,
      };
    const count = exchanged.push(Object.fromEntries(new URLSearchParams(body)));
    const expiration = new Date(Date.now() + lifetimeMs(count)).toISOString();
    const credentials = `<AccessKeyId>KEY${count}</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>${expiration}</Expiration>`;
    return {
      status: 200,
      body: `<R><AssumeRoleWithWebIdentityResult><Credentials>${credentials}</Credentials></AssumeRoleWithWebIdentityResult></R>`,
    };
  });
  for (const server of [metadata, sts]) stopAfterTest(server);
  const env = {
    GCE_METADATA_HOST: new URL(metadata.url).host,
    METADATA_SERVER_DETECTION: "assume-present",
    AWS_ENDPOINT_URL_STS: sts.url,
    GOOGLE_CLOUD_PROJECT: "p",
    // So that none of this machine's own Google credentials are found.
    GOOGLE_APPLICATION_CREDENTIALS: "",
    CLOUDSDK_CONFIG: "/dev/null",
    HOME: "/dev/null",
  };
  return { exchanged, env, failure };
}
