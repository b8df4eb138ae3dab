import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import axe from "axe-core";
import { type Browser, chromium } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";

const executablePath = (process.env.PATH ?? "")
  .split(delimiter)
  .flatMap((directory) => ["chromium", "chromium-browser"].map((name) => join(directory, name)))
  .find(existsSync);

/** Declares a suite that uses the Chromium on PATH, or is skipped without it (fails in CI). `suite` receives `openPage(url)`. */
export function describeInBrowser(title, suite) {
  describe(title, () => {
    if (!executablePath) {
      return test("needs Chromium", ({ skip }) => {
        if (process.env.CI) throw new Error("chromium must be on PATH");
        skip("skipped: chromium is not on PATH");
      });
    }
    let browser: Browser;
    beforeAll(async () => {
      browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
    });
    afterAll(() => browser?.close());

    suite(async (url, options = {}) => {
      const context = await browser.newContext(options);
      const page = await context.newPage();
      const pageErrors = [];
      page.on("pageerror", (error) => pageErrors.push(error.message));
      page.on("dialog", (dialog) => pageErrors.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
      page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && pageErrors.push(line.text()));
      onTestFinished(async () => {
        await context.close();
        expect(pageErrors).toEqual([]);
      });
      await page.goto(url, { waitUntil: "networkidle" });
      return page;
    });
  });
}

/** Expects no axe-core violations and no horizontal overflow, in light mode at 1100 px and dark mode at 360 px. */
export async function expectAccessible(page) {
  await page.evaluate(axe.source);
  for (const [colorScheme, width] of [
    ["light", 1100],
    ["dark", 360],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate("axe.run({ preload: false })");
    expect(
      violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
      page.url(),
    ).toEqual([]);
    expect(await page.evaluate("document.documentElement.scrollWidth"), page.url()).toBeLessThanOrEqual(width);
  }
}
