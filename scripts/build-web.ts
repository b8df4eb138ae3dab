import { createHash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { type BuildOptions, buildSync, type OutputFile } from "esbuild";
import { raw } from "hono/html";
import { createContentSecurityPolicy, type InlineResource, renderDocument } from "../src/apps/web/layout.ts";
import { markup } from "../src/apps/web/markup.ts";
import { renderVerifyPage } from "../src/apps/web/pages/verify.ts";

const BROWSER_ENTRY_POINT = "src/apps/web/browser/main.ts";

/** Writes the `#web-assets` module (see src/apps/web/assets.d.ts) and the single-file dist/verifier.html. */
export function buildWeb(): void {
  const style = buildInlineAsset("src/apps/web/style/index.css");
  const script = buildInlineAsset(BROWSER_ENTRY_POINT);
  const policy = createContentSecurityPolicy(
    style,
    `script-src '${script.hash}'`,
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
  );
  const head = markup`<meta http-equiv="Content-Security-Policy" content="${policy}"><script type="module">${raw(script.text)}</script>`;
  const standalone = `${renderDocument(renderVerifyPage(head), style, undefined)}`;

  const scripts = bundleForBrowser(BROWSER_ENTRY_POINT, { splitting: true, entryNames: "[name]-[hash]" }).map(
    ({ path, text }) => [basename(path), text],
  );
  const entry = scripts.find(([name]) => name?.startsWith("main-"))?.[0];
  const constants = Object.entries({ style, entry, standalone }).map(
    ([name, value]) => `export const ${name} = ${JSON.stringify(value)};`,
  );
  mkdirSync("dist", { recursive: true });
  writeFileSync(
    "dist/web-assets.js",
    `${constants.join("\n")}\nexport const scripts = new Map(${JSON.stringify(scripts)});\n`,
  );
  writeFileSync("dist/verifier.html", standalone);
}

function bundleForBrowser(entry: string, options: BuildOptions = {}): OutputFile[] {
  const target = ["chrome120", "firefox120", "safari17.4"];
  const common = { bundle: true, minify: true, format: "esm", target, outdir: "dist", logLevel: "warning" } as const;
  return buildSync({ ...common, ...options, entryPoints: [entry], write: false }).outputFiles;
}

function buildInlineAsset(entry: string): InlineResource {
  const [{ text }] = bundleForBrowser(entry) as [OutputFile];
  return { text, hash: `sha256-${createHash("sha256").update(text).digest("base64")}` };
}
