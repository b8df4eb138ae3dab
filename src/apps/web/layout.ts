import { raw } from "hono/html";
import { type Content, type Markup, markup } from "./markup.ts";

export interface Page {
  readonly title: string;
  readonly main: Content;
  readonly head?: Content;
}

/** An inline resource, and the hash that allows it in a Content-Security-Policy. */
export interface InlineResource {
  readonly text: string;
  readonly hash: string;
}

/** Returns a Content-Security-Policy that allows only `style` and `allowedDirectives`. */
export function createContentSecurityPolicy(style: InlineResource, ...allowedDirectives: string[]): string {
  return ["default-src 'none'", `style-src '${style.hash}'`, ...allowedDirectives].join("; ");
}

const LOGO = markup`<svg viewBox="0 0 24 24" width="22" height="22" aria-hidden="true"><path d="M2 12h20M16 5v14"/><circle cx="8" cy="12" r="3.5"/></svg>`;

/**
 * Renders a complete document. The style is inline, so that an error page needs no further request.
 * @param base The relative URL of the service's root, against which all links resolve. `undefined` for a local file.
 */
export function renderDocument({ title, main, head }: Page, style: InlineResource, base: string | undefined): Markup {
  const header =
    base === undefined
      ? markup`<span class="brand">${LOGO} Beforehand</span>`
      : markup`<a class="brand" href="./">${LOGO} Beforehand</a>
        <nav aria-label="Site"><a href="log">Log</a><a href="verify">Verify</a></nav>
        <form role="search" action="search">
          <input type="search" name="q" required aria-label="Claim id, issuer, entry or digest" placeholder="Claim, issuer, entry, digest" autocapitalize="off" spellcheck="false">
          <button>Search</button>
        </form>`;
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · Beforehand</title>
${base !== undefined && markup`<base href="${base}">`}
${head}
<link rel="icon" href="data:,">
<style>${raw(style.text)}</style>
</head>
<body>
<header>${header}</header>
<main>${main}</main>
<footer>A receipt shows that something was registered no later than a time. It does not show when an evaluation ran, or that its result is correct.</footer>
</body>
</html>`;
}
