import { prmlProfile } from "../../../profiles/prml/profile.ts";
import type { Profile } from "../../service/log/profile.ts";

/** The profiles that the service and the auditor support. */
export const PROFILES: readonly Profile[] = [prmlProfile];
