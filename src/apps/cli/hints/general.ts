import type { Hints } from "./types.ts";

/** Hints for errors from profiles/general. */
export const GENERAL_HINTS: Hints = {
  "payload-needs-hash-envelope": () => "sign only the file's digest, with --hash-envelope",
  "location-needs-hash-envelope": () => "add --hash-envelope, or omit --location",
  "manifest-as-artifact": () => "omit --content-type and --sub",
};
