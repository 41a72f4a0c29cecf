/** `npm run screenshot` takes the README's pictures of the demo's page. Given a folder, it takes every view there, in both themes and widths. */

import { openBrowser } from "../testkit/browser.ts";
import { Daemon, waitFor } from "../testkit/processes.ts";

const VIEWS = {
  overview: "",
  spaces: "spaces",
  space: "space?name=dc1",
  subnet: "subnet?space=dc1&range=10.40.1.0/24",
  past: `subnet?space=dc1&range=10.40.1.0/24&at=${new Date(Date.now() - 20 * 86_400_000).toISOString().slice(0, 16)}`,
  blocks: "subnet?space=dc1&range=10.0.0.0/8",
  address: "whois?q=10.40.1.41",
  clusters: "clusters",
  activity: "activity",
  mistake: "whois?q=10.40.1.256",
};

const [folder] = process.argv.slice(2);
const demo = new Daemon(process.execPath, ["dist/cli/ipledger.js", "demo", "--stay"]);
const [, url] = await waitFor("the demo's page", () => /The web page is at (\S+)/.exec(demo.output));
const browser = await openBrowser();

async function take(
  view: string,
  path: string,
  colorScheme: "light" | "dark",
  width: number,
  height: number,
): Promise<void> {
  const page = await browser.newPage({ colorScheme, viewport: { width, height } });
  await page.goto(url + view, { waitUntil: "networkidle" });
  await page.screenshot({ path });
  await page.close();
}

if (folder) {
  for (const [name, view] of Object.entries(VIEWS)) {
    for (const theme of ["light", "dark"] as const) {
      await take(view, `${folder}/${name}-${theme}-wide.png`, theme, 1280, 1000);
      await take(view, `${folder}/${name}-${theme}-narrow.png`, theme, 380, 1000);
    }
  }
} else {
  await take(VIEWS.overview, "docs/images/overview.png", "light", 1280, 860);
  await take(VIEWS.subnet, "docs/images/subnet.png", "dark", 1280, 860);
}
await browser.close();
await demo.stop("SIGTERM");
