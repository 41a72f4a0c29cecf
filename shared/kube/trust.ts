/** Which certificate authorities a connection trusts. The rules are those of Go, and so of kubectl. */

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createSecureContext, rootCertificates, type SecureContext, type SecureContextOptions } from "node:tls";

/** Where Debian, Red Hat, SUSE, and Alpine or macOS keep the system's roots. The first that exists counts. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
const SYSTEM_FOLDERS = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/** Parsing some hundred roots takes tens of milliseconds, and each cluster makes a context every minute. */
let withoutClientCertificate: { roots: string; context: SecureContext } | undefined;

/** Without `ca`, it trusts the system's roots, beside Node's own. */
export function secureContextFor({ ca, cert, key }: Pick<SecureContextOptions, "ca" | "cert" | "key">): SecureContext {
  // OpenSSL would follow a chain up to a self-signed root. Go stops at any certificate that it was told to trust.
  const trusting = (roots: SecureContextOptions["ca"]): SecureContext =>
    createSecureContext({ ca: roots, cert, key, allowPartialTrustChain: true });
  if (ca) return trusting(ca);
  const files = rootFiles();
  if (cert) return trusting(rootsIn(files));
  if (withoutClientCertificate?.roots !== files.join())
    withoutClientCertificate = { roots: files.join(), context: trusting(rootsIn(files)) };
  return withoutClientCertificate.context;
}

function rootFiles(): string[] {
  const { SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS } = process.env;
  const inFolders = (SSL_CERT_DIR ? SSL_CERT_DIR.split(delimiter) : SYSTEM_FOLDERS).flatMap((folder) =>
    orNone(() => readdirSync(folder).map((name) => join(folder, name))),
  );
  const bundle = SSL_CERT_FILE || SYSTEM_BUNDLES.find((file) => existsSync(file));
  return [bundle, NODE_EXTRA_CA_CERTS, ...inFolders].flatMap((file) => file || []);
}

function rootsIn(files: readonly string[]): string[] {
  const certificate = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;
  const found = files.flatMap((file) => orNone(() => readFileSync(file, "utf8").match(certificate) ?? []));
  return [...new Set([...rootCertificates, ...found])];
}

/** Like Go, this passes over a file or folder that is missing or cannot be read. */
function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}
