import { type BeforehandError, ERRORS, type ErrorCode } from "../../../util/errors.ts";
import type { Page } from "../layout.ts";
import { capitalize, markup } from "../markup.ts";

const HINTS: Partial<Record<ErrorCode, string>> = {
  "not-found": "Check the address, or search for a claim id, an issuer, an entry or a digest.",
  unauthorized: "Get a token from the operator. Reload the page, and enter it as the password, with any user name.",
};

export function renderProblemPage({ code, message, retryAfter }: BeforehandError): Page {
  const { status, title } = ERRORS[code];
  const hint = retryAfter ? "Try again in a moment." : HINTS[code];
  return {
    title,
    main: markup`<p class="page-label">Error ${status}</p><h1>${title}</h1><p class="summary">${capitalize(message)}.</p>
      ${hint && markup`<p>${hint}</p>`}<p class="actions"><a class="button" href="./">Go to the front page</a></p>`,
  };
}
