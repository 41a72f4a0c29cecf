/** The web page, in a real browser. */
import axe from "axe-core";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { CHROMIUM, openBrowser } from "../../testkit/browser.ts";
import { claim, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeIf } from "../support/needs.ts";
import { sampleLedger, startPage } from "../support/page.ts";
import { writeConfig } from "../support/processes.ts";

const VIEWS = [
  ...["", "spaces", "space?name=dc1", "clusters", "activity", "whois?q=10.40.1.41", "whois?q=10.40.1.256", "nowhere"],
  ...["10.40.1.0/24", "10.0.0.0/8", "10.40.0.0/16&at=2020-01-01T00:00"].map(
    (range) => `subnet?space=dc1&range=${range}`,
  ),
];

describeIf(CHROMIUM, "install Chromium", "the page", () => {
  let browser = null;
  beforeAll(async () => {
    browser = await openBrowser();
  });
  afterAll(() => browser.close());

  /** The test fails if the page throws, breaks its content security policy, or asks any other server. */
  async function visit(url, options) {
    const [page, faults] = [await browser.newPage(options), []];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => new URL(request.url()).host !== new URL(url).host && faults.push(request.url()));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    return Object.assign(page, { text: () => page.locator("main").innerText() });
  }

  describe("on a fleet with history", () => {
    let [ui, config] = [];
    beforeAll(async () => {
      config = await sampleLedger();
      ui = await startPage(["ui", "-c", config, "--listen", "0"]);
    });
    afterAll(() => ui.stop());

    it("finds an address's earlier owner with the keyboard alone, opens that link elsewhere, and goes back", async () => {
      const page = await visit(ui.url);
      await expect.poll(page.text).toMatch(/1 problem needs attention.*shop\/nodes.*full in about \d+ days/s);
      await page.keyboard.press("/");
      await page.keyboard.type("10.40.1.41\n");
      const owners = /2 earlier owners.*held.*shop-43.*ended.*shop-39.*shop-md-\w+.*its claim was deleted/s;
      await expect.poll(page.text).toMatch(owners);
      await expect.poll((await visit(page.url())).text).toMatch(owners);
      await page.getByRole("link", { name: "shop/shop-39" }).press("Enter");
      await expect.poll(page.text).toMatch(/Its addresses.*ended\s+10.40.1.41/s);
      await page.goBack();
      await expect.poll(page.text).toMatch(owners);
      await page.goBack();
      await expect.poll(() => page.title()).toBe("Overview · ipledger");
    });

    it("opens blocks down to an address, and shows a subnet as it was", async () => {
      const page = await visit(`${ui.url}subnet?space=dc1&range=10.0.0.0/8`);
      await page.getByRole("link", { name: "10.40.0.0/16: 1% used" }).click();
      await page.getByRole("link", { name: /^10.40.1.0\/24: / }).click();
      const cell = (state) => page.getByRole("link", { name: `10.40.1.180: ${state}` });
      await cell("held").waitFor();
      await page.getByRole("slider").fill("-20");
      await cell("free").waitFor();
      await (await visit(page.url())).getByRole("link", { name: "10.40.1.180: free" }).waitFor();
      await page.goBack();
      await cell("held").press("ArrowDown");
      await page.keyboard.press("ArrowRight");
      await page.keyboard.press("Enter");
      await expect.poll(page.text).toMatch(/^10.40.1.197.*nobody who has or had it/s);
    });

    it("shows a reason that is HTML as text, as soon as it is recorded", async () => {
      const reason = '<img src="/icon.svg" onerror="document.title=1"><b>bold</b>';
      const page = await visit(`${ui.url}activity`);
      await expect.poll(page.text).toContain("the new firewall");
      const reserved = await inProcess(["reserve", "10.40.1.210", "--space", "dc1", "--reason", reason], { config });
      expect(reserved.code, reserved.stderr).toBe(0);
      await expect.poll(page.text).toContain(reason);
      for (const view of [
        "activity",
        "whois?q=10.40.1.210",
        "subnet?space=dc1&range=10.40.1.0/24",
        `whois?q=${reason}`,
      ]) {
        await page.goto(ui.url + view);
        await expect.poll(page.text).toContain(reason);
        expect(await page.locator("main img, main b:text-is('bold')").count()).toBe(0);
      }
    });

    it.for([
      ["light", 1280],
      ["dark", 360],
      ["dark", 1280],
      ["light", 360],
    ])(
      "has no fault of accessibility, and fits, in the %s theme at %i pixels",
      { tags: ["slow"] },
      async ([colorScheme, width]) => {
        const page = await visit(ui.url, { colorScheme, viewport: { width, height: 800 } });
        for (const view of VIEWS) {
          await page.goto(ui.url + view);
          await expect.poll(page.text).toMatch(/^(?!.*Reading the ledger)./s);
          await page.evaluate(axe.source);
          const { violations, passes } = await page.evaluate("axe.run()");
          const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
          expect([view, found, await page.evaluate("document.documentElement.scrollWidth")]).toEqual([view, [], width]);
          expect(passes.map(({ id }) => id)).toContain("color-contrast");
        }
      },
    );
  });

  describe("of ipledger run", () => {
    const cluster = useCluster("cluster-api", "ippool");

    it("shows a new pool and why a claim waits, and does not pass for healthy once its server has gone", async () => {
      const clusters = [{ name: "a", kubeconfig: cluster.kubeconfig, functions: { "claim-binding": {} } }];
      const run = stopAfterTest(await startPage(["run", "-c", writeConfig({ clusters }), "--ui", "0"]));
      const page = await visit(run.url);
      await expect.poll(page.text).toMatch(/All is well.*No pool has been reported/s);
      await cluster.create(ipPool("10.0.0.7/32"), claim("first"));
      await expect.poll(() => cluster.get("IPAddress", "first")).toBeDefined();
      await cluster.create(claim("second"));
      await expect
        .poll(page.text)
        .toMatch(
          /1 object waits.*PoolExhausted\s+IPAddressClaim default\/second.*no free address.*Grow the pool.*0 of 1/s,
        );
      await cluster.delete("IPAddressClaim", "first");
      await expect.poll(page.text).toContain("All is well");
      await run.stop();
      await expect.poll(page.text).toMatch(/This is out of date.*does not answer.*state is unknown/s);
      expect(await page.text()).not.toContain("All is well");
    });
  });
});
