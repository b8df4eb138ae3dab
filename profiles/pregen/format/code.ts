import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";

// PG codes (PRE-GEN §4). A code is an opaque lookup key: software may extract only its namespace.

const ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const CHECK_SYMBOLS = `${ALPHABET}*~$=!`;
/** At position 37 a symbol's weight would be 0. */
const MAX_BODY_LENGTH = CHECK_SYMBOLS.length - 1;

export const PREFIX_PATTERN = /^[A-HJKMNP-TV-Z]{4}$/;
/** Serials from this value up are reserved for examples and tests. */
export const TEST_SERIAL_FLOOR = 900_000_000;
/** In ascending order of the use cases that they cover. */
export const LICENSE_CLASSES = ["STD", "RND", "PRM"] as const;
export type LicenseClass = (typeof LICENSE_CLASSES)[number];

const SUBJECT_CODE_PATTERN = /^PG-(?:[A-HJKMNP-TV-Z]{4}-)?[0-9]{6,}[0-9A-HJKMNP-TV-Z*~$=!]$/;
const LICENSE_ID_PATTERN =
  /^PG-(?:[A-HJKMNP-TV-Z]{4}-)?[A-Z]{3}-[0-9]{6,}-[0-9A-HJKMNP-TV-Z]{6}[0-9A-HJKMNP-TV-Z*~$=!]$/;
const LEGACY_SUBJECT_CODE_PATTERN = /^PG-(?:STD|SUB)-[0-9]+$/;
const NAMESPACE_PATTERN = /^PG-(?:([A-HJKMNP-TV-Z]{4})-|[0-9]|[A-Z]{3}-[0-9])/;

export type ParsedCode =
  | { readonly valid: true; readonly code: string; readonly kind: "subject" | "license"; readonly namespace: string }
  | { readonly valid: false; readonly error: "invalid_format" | "mistyped" };

/** Trims `text` and uppercases only its ASCII letters: `toUpperCase` would turn "ſ" into "S". */
export function normalizeCode(text: string): string {
  return text.trim().replace(/[a-z]+/g, (letters) => letters.toUpperCase());
}

/**
 * Validates the format of `text`, then its check character. Returns the normalized code or the kind of error. Never
 * throws.
 */
export function parseCode(text: string): ParsedCode {
  const code = normalizeCode(text);
  const isLegacy = LEGACY_SUBJECT_CODE_PATTERN.test(code);
  const kind = isLegacy || SUBJECT_CODE_PATTERN.test(code) ? "subject" : LICENSE_ID_PATTERN.test(code) && "license";
  if (!kind) return { valid: false, error: "invalid_format" };
  if (!isLegacy && computeCheckCharacter(getCodeBody(code.slice(0, -1))) !== code.at(-1)) {
    return { valid: false, error: "mistyped" };
  }
  return { valid: true, code, kind, namespace: getNamespace(code) as string };
}

/**
 * Returns the issuer prefix of `text`: "" for a bare code, `undefined` if it is not a PG code. Legacy formats have a
 * namespace too.
 */
export function getNamespace(text: string): string | undefined {
  const match = NAMESPACE_PATTERN.exec(normalizeCode(text));
  return match ? (match[1] ?? "") : undefined;
}

/**
 * Returns the check character of `body`, or `undefined` if it is empty, too long or has a symbol outside the alphabet.
 */
export function computeCheckCharacter(body: string): string | undefined {
  if (body.length === 0 || body.length > MAX_BODY_LENGTH) return undefined;
  const values = Array.from(body, (symbol) => ALPHABET.indexOf(symbol));
  if (values.includes(-1)) return undefined;
  return CHECK_SYMBOLS[values.reduce((sum, value, i) => sum + value * (i + 1), 0) % CHECK_SYMBOLS.length];
}

/**
 * Returns the PG code of a subject.
 * @param prefix The registry's prefix, or "" for the origin registry.
 * @throws BeforehandError `usage` if `prefix` or `serial` is invalid.
 */
export function formatSubjectCode(prefix: string, serial: number): string {
  return assembleCode(prefix, formatSerial(serial));
}

/**
 * Returns a license id.
 * @param serial The serial of the license's subject.
 * @param tail Six symbols. Random by default.
 * @throws BeforehandError `usage` if an argument is invalid.
 */
export function createLicenseId(
  prefix: string,
  licenseClass: string,
  serial: number,
  tail: string = generateTail(),
): string {
  if (!LICENSE_CLASSES.includes(licenseClass as LicenseClass))
    throw new BeforehandError("usage", `${quote(licenseClass)} is not a license class`);
  if (!/^[0-9A-HJKMNP-TV-Z]{6}$/.test(tail))
    throw new BeforehandError("usage", `${quote(tail)} is not a tail of six symbols`);
  return assembleCode(prefix, `${licenseClass}-${formatSerial(serial)}-${tail}`);
}

function generateTail(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(6)), (byte) => ALPHABET[byte % ALPHABET.length]).join("");
}

function formatSerial(serial: number): string {
  if (!Number.isSafeInteger(serial) || serial < 1)
    throw new BeforehandError("usage", `${quote(serial)} is not a serial: expected an integer of at least 1`);
  return `${serial}`.padStart(6, "0");
}

function assembleCode(prefix: string, rest: string): string {
  if (prefix !== "" && !PREFIX_PATTERN.test(prefix))
    throw new BeforehandError(
      "usage",
      `${quote(prefix)} is not a prefix: four uppercase letters other than I, L, O and U`,
    );
  const codeWithoutCheck = `PG-${prefix && `${prefix}-`}${rest}`;
  return codeWithoutCheck + computeCheckCharacter(getCodeBody(codeWithoutCheck));
}

function getCodeBody(codeWithoutCheck: string): string {
  return codeWithoutCheck.slice("PG-".length).replaceAll("-", "");
}
