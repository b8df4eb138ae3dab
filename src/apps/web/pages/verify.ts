import type { Page } from "../layout.ts";
import { type Content, markup } from "../markup.ts";

/** The service that serves the page. Its keys are used only if they chain to the user's trust settings. */
export interface Host {
  readonly fingerprint: string;
  /** Its policy statements, as a CBOR sequence in base64url. */
  readonly policy: string;
}

/** Renders the form for browser/main.ts. No control has a name or a form, so nothing can be submitted. */
export function renderVerifyPage(head: Content, host?: Host): Page {
  const caveat = host
    ? markup`This page and its fingerprint come from the log, so they are only as trustworthy as the log.
        Compare the fingerprint with one from the operator, or choose your own trust file.
        To depend on the log for neither, use <a href="verifier.html" download>the verifier as one file</a>, ideally the copy in your own Beforehand package.`
    : markup`Get the fingerprint from the log's operator, never from the evidence.`;
  return {
    title: "Verify",
    head,
    main: markup`<h1>Verify evidence</h1>
      <p class="summary">The check runs in your browser. Your files never leave it, so a sealed manifest is safe to check.</p>
      <noscript><p class="notice caution">Verifying here requires JavaScript. Without it, run <code>beforehand verify FILE</code>.</p></noscript>
      <div id="verifier" data-policy="${host?.policy}">
        <div class="drop" id="drop">
          <label for="files"><strong>Drop files here, or choose them</strong>
            <span class="muted">A manifest with its .scitt file, a bundle, or a PRE-GEN decision or evidence bundle.</span></label>
          <input id="files" type="file" multiple>
          <p id="selection" hidden><span id="names"></span> <button id="clear" type="button">Clear</button></p>
        </div>
        <section id="result" aria-live="polite" aria-label="Result"></section>
        <h2>Whom you trust</h2>
        <p class="muted">${caveat}</p>
        <div class="fields">
          <label class="wide">The service's fingerprint
            <textarea id="fingerprint" rows="1" autocomplete="off" autocapitalize="off" spellcheck="false">${host?.fingerprint}</textarea></label>
          <label>Or a trust file, with any witness requirements <input id="trust" type="file"></label>
          <p><button id="distrust" type="button" hidden>Remove the trust file</button>
            ${host && markup`<a href="trust.json" download>This service's trust file</a>`}</p>
        </div>
        <h2>What you expect of a claim</h2>
        <div class="fields">
          <label>Issuer <input id="issuer" autocomplete="off" autocapitalize="off" spellcheck="false" placeholder="Any, if empty"></label>
          <label>Observed value <input id="observed" autocomplete="off" placeholder="No verdict, if empty"></label>
          <label class="check"><input id="bare" type="checkbox"> A statement with no type is hash-only</label>
          <label class="check"><input id="sequencing" type="checkbox"> The issuer claims the sequencing requirement</label>
        </div>
        <h2>Which PRE-GEN registry you trust</h2>
        <p class="muted">Enter its operator's key, or the newest directory that the standard's steward has signed. With only the directory, a single decision needs the registry's key set too.</p>
        <div class="fields">
          <label class="wide">The operator's public keys, in hex
            <textarea id="operator-keys" rows="1" autocomplete="off" autocapitalize="off" spellcheck="false"></textarea></label>
          <label>The signed directory <input id="directory" type="file"></label>
          <label>The registry's key set <input id="key-set" type="file"></label>
        </div>
      </div>`,
  };
}
