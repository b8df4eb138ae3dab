import { LICENSE_CLASSES, type LicenseClass } from "./code.ts";
import type { VerifyRequest } from "./request.ts";

// Matching of request terms, shared by the registry's decision and the verifier's check of an allow.

export const MODALITIES = ["image", "video", "audio", "voice", "text", "3d"] as const;
/** An opt-out's widest scope. */
export const ALL_MODALITIES = "all_modalities";
/** The right that every license grants, and that a request without `rights` implies. */
export const OUTPUT_GENERATION = "output_generation";

const LOWEST_CLASS = new Map<string, LicenseClass>([
  ["personal", "STD"],
  ["educational", "RND"],
  ["research", "RND"],
  ["editorial", "RND"],
]);

/** Returns the lowest license class that covers `useCase`. An unknown use case requires the highest class. */
export function getRequiredClass(useCase: string): LicenseClass {
  return LOWEST_CLASS.get(useCase) ?? "PRM";
}

/** Returns whether `licenseClass` covers `useCase`. An unknown class covers nothing. */
export function isCoveredByClass(licenseClass: string, useCase: string): boolean {
  return LICENSE_CLASSES.indexOf(licenseClass as LicenseClass) >= LICENSE_CLASSES.indexOf(getRequiredClass(useCase));
}

/** Normalizes the case, width and padding of a category, modality, channel, territory or right. */
export function foldTerm(term: string): string {
  return term.normalize("NFKC").trim().toLowerCase();
}

export function includesTerm(list: readonly string[], term: string): boolean {
  return list.includes(term) || list.some((member) => foldTerm(member) === foldTerm(term));
}

/** Returns `modality` and `intended_use.modality`. A license must cover both. */
export function listModalities({ modality, intended_use }: Pick<VerifyRequest, "modality" | "intended_use">): string[] {
  return omitBlank(modality, intended_use.modality);
}

export function omitBlank(...values: readonly string[]): string[] {
  return values.filter((value) => value.trim() !== "");
}
