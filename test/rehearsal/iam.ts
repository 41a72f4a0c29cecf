/** Who may do what, by the policies that Terraform has written. */
import { createPublicKey, verify } from "node:crypto";
import { Refused } from "./front.ts";

/** Of each role's permissions, those that the stand-in asks about. */
const ROLES = {
  "roles/artifactregistry.writer": ["artifactregistry.repositories.uploadArtifacts"],
  "roles/datastore.user": ["datastore.entities.get", "datastore.entities.list", "datastore.entities.update"],
  "roles/iam.serviceAccountTokenCreator": ["iam.serviceAccounts.getOpenIdToken"],
  "roles/logging.logWriter": ["logging.logEntries.create"],
  "roles/pubsub.publisher": ["pubsub.topics.publish"],
  "roles/pubsub.subscriber": ["pubsub.subscriptions.consume"],
  "roles/run.invoker": ["run.routes.invoke"],
  "roles/secretmanager.secretAccessor": ["secretmanager.versions.access"],
  "roles/storage.objectViewer": ["storage.objects.get"],
};

/** The two forms of condition that the module writes. */
function holds(expression, resource) {
  return expression.split(" || ").some((term) => {
    const [, equal, prefix] = /^resource\.name(?: == "(.*)"|\.startsWith\("(.*)"\))$/.exec(term);
    return equal ? resource === equal : resource.startsWith(prefix);
  });
}

export class Iam {
  /** By the name of the resource that it is on. */
  policies = new Map();
  /** Each "member permission resource" that was refused, and each grant that has allowed something. */
  refused = new Set();
  used = new Set();

  constructor(project) {
    this.project = `projects/${project}`;
  }

  /** Every grant, as "member role resource". */
  get grants() {
    return [...this.policies].flatMap(([on, { bindings = [] }]) =>
      bindings.flatMap(({ role, members = [] }) => members.map((member) => `${member} ${role} ${on}`)),
    );
  }

  allowing(member, permission, resource) {
    return [resource, this.project].flatMap((on) =>
      (this.policies.get(on)?.bindings ?? [])
        .filter(({ role, members }) => members?.includes(member) && ROLES[role]?.includes(permission))
        .filter(({ condition }) => !condition || holds(condition.expression, resource))
        .map(({ role }) => `${member} ${role} ${on}`),
    );
  }

  require(member, permission, resource) {
    const grants = this.allowing(member, permission, resource);
    for (const grant of grants) this.used.add(grant);
    if (grants.length > 0) return;
    this.refused.add(`${member} ${permission} ${resource}`);
    throw new Refused(403, `${member} lacks ${permission} on ${resource}`);
  }
}

/** Google's token exchange: checks a cluster's token against a pool's provider, and returns whom it stands for. */
export function principalOf(provider, audience, token) {
  const [header, payload, signature] = token.trim().split(".");
  const [{ kid }, claims] = [header, payload].map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const jwk = JSON.parse(provider?.oidc.jwksJson ?? '{"keys":[]}').keys.find((each) => each.kid === kid);
  const key = jwk && { key: createPublicKey({ key: jwk, format: "jwk" }), dsaEncoding: "ieee-p1363" };
  const isValid =
    key &&
    verify("sha256", Buffer.from(`${header}.${payload}`), key, Buffer.from(signature, "base64url")) &&
    claims.iss === provider.oidc.issuerUri &&
    claims.aud.includes(`https:${audience}`) &&
    provider.attributeCondition === `assertion.sub == "${claims.sub}"` &&
    provider.attributeMapping["google.subject"] === "assertion.sub";
  if (!isValid) throw new Refused(400, `${audience} does not accept the token of ${claims.sub}`);
  return `principal:${audience.replace(/\/providers\/.*/, "")}/subject/${claims.sub}`;
}
