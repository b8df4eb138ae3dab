import type { Hints } from "./types.ts";

/** Hints for errors from src/core, src/client and src/platform. */
export const CORE_HINTS: Hints = {
  "connection-refused": () => "start a service with `beforehand serve`, or specify another with --service",
  "service-pin-mismatch": ({ url }) =>
    `if it is meant to be a new log, run: beforehand trust add ${url} --fingerprint NEW`,
  "service-untrusted": ({ url }) =>
    `confirm it with the operator, then run: beforehand trust add ${url} --fingerprint FINGERPRINT`,
  "service-keys-untrusted": ({ url }) =>
    `confirm a key with the operator, then run: beforehand trust add ${url} --fingerprint THUMBPRINT`,
  "signer-fingerprint-untrusted": () => "run: beforehand trust add --fingerprint FINGERPRINT",
  "signer-key-untrusted": () => "to trust a key, run: beforehand trust add KEYFILE",
  "issuer-ambiguous": ({ didKey }) => `choose one with --issuer NAME, or use --issuer ${didKey}`,
  "issuer-key-retired": ({ didKey }) => `use the current key, or sign outside that history with --issuer ${didKey}`,
  "issuer-key-unknown": () => "run: beforehand trust add KEYFILE --issuer ISS",
  "too-few-witnesses": () => "--online fetches the cosignatures",
};
