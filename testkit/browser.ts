import { type Browser, chromium } from "playwright-core";
import { findProgram } from "./servers.ts";

export const CHROMIUM =
  process.env.IPLEDGER_TEST_CHROMIUM ??
  ["chromium", "chromium-browser", "google-chrome"].map((name) => findProgram(name)).find(Boolean);

/** It can look up no name, so it talks to loopback only. */
export function openBrowser(): Promise<Browser> {
  if (!CHROMIUM) throw new Error("install Chromium, or set IPLEDGER_TEST_CHROMIUM to its path");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath: CHROMIUM, args });
}
