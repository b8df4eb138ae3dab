import type { ErrorReason } from "../../../util/errors.ts";
import type { Hints } from "./types.ts";

/** Formats each line of `choices`, which starts with an option name, as a command-line option that can be pasted. */
function formatResultChoices({ choices, omittedCount }: ErrorReason): string {
  const lines = String(choices)
    .split("\n")
    .map((choice) => `--${choice}`);
  if (omittedCount) lines.push(`and ${omittedCount} more`);
  return ["pass one of these options:", ...lines].join("\n  ");
}

/** Hints for errors from profiles/prml. */
export const PRML_HINTS: Hints = {
  // Creating, registering and amending
  "conflicting-sample-count": () => "omit --samples and --no-samples",
  "unregistered-claim": () => "run: beforehand register",
  "amendment-required": () =>
    "to supersede those criteria, run: beforehand amend (with --prepare, if you then sign)\nA second claim needs a claim_id of its own, which beforehand init generates",
  "issuer-mismatch": () => "use the claim's key and --issuer",

  // Sealing
  "conflicting-modes": () => "--hash-only seals and --reveal publishes: choose one",
  "manual-salt": () => "add it with: beforehand seal FILE",
  "weak-salt": () => "run: beforehand seal FILE",
  "reused-salt": () => "remove it, or run: beforehand amend",
  "copied-salt": () => "remove it, or replace it with: beforehand seal FILE",
  "no-salt-without-sealing": () => "--no-salt applies to --hash-only",
  "no-salt-with-salt": () => "omit --no-salt",
  "sealed-without-salt": () => "pass --hash-only --no-salt to keep it sealed, or --reveal to publish it",
  "ephemeral-amendment": () =>
    "run `beforehand amend --prepare` on your own copy, commit it, and let CI run `beforehand register`",
  "ephemeral-salt": () =>
    "run `beforehand seal FILE` on your own copy and give CI that file, or pass --no-salt if its digest is already published",
  "tracked-sealed-manifest": () => "or pass --track if the repository is private",
  "track-without-sealing": () => "--track applies to a sealed manifest",
  "missing-sealed-manifest": () => "restore it there, or use --reveal instead of --reveal-all",

  // Submitting
  "unsigned-file": () => "create one with: beforehand sign FILE",
  "reveal-required": () => "if its issuer intends that, pass --reveal",
  "enrolled-did-key": () => "sign it again with --issuer NAME, or pass --allow-did-key",

  // Verifying and bundling
  "missing-evidence": () =>
    "run `beforehand register` first; or, if the claim is registered, specify its evidence with --evidence, or its issuer with --issuer (and for verify, --online)",
  "undeclared-mode": () => "pass --mode hash-only",
  "manifest-required": () => "verify that, with this file as --evidence",
  "select-without-results": () => "--select chooses among the values in --results",
  "ambiguous-results": formatResultChoices,
  "invalid-selector": () => "or pass the value with --observed",
  "related-claims-too-large": () => "omit the issuer's other claims with --no-related",
  "bundle-has-disclosure": () => "choose another --out, or bundle that file with --reveal",
};
