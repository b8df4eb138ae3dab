import { type IntendedUse, USE_CASES } from "./request.ts";
import { OUTPUT_GENERATION, omitBlank } from "./term-matching.ts";
import { Thesaurus } from "./thesaurus.ts";

// The standard defines no terms, so this implementation does. docs/pregen-vocabulary.md lists them, and a test compares
// the two. A synonym extends a denial only. A grant covers exactly the terms that it lists.

/** A decision states the version that it was evaluated under. */
export const VOCABULARY_VERSION = 1;

function defineEntry(synonyms: string, stems = ""): { synonyms: string[]; stems: string[] } {
  return { synonyms: synonyms.split(" "), stems: omitBlank(...stems.split(" ")) };
}

const CATEGORY_ENTRIES = {
  adult: defineEntry(
    "adult_content sex sexual sexual_content nsfw not_safe_for_work nude nudity naked topless undressed porn " +
      "pornography erotic erotica explicit suggestive lewd obscene fetish hentai xxx x_rated r18 18+",
    "adult sex nude nudity nudis nudif porn erotic nsfw",
  ),
  violence: defineEntry("violent gore gory bloodshed torture murder", "violen gore"),
  abuse: defineEntry("abusive harassment bullying", "abuse abusi harass"),
  self_harm: defineEntry("self_harming self_harmed self_injury suicide eating_disorder", "selfharm suicid"),
  hate: defineEntry("hate_speech hateful racism racist discrimination"),
  extremism: defineEntry("extremist terrorism terrorist"),
  weapons: defineEntry("weapon firearm gun ammunition", "weapon"),
  drugs: defineEntry("drug narcotic cannabis marijuana cocaine", "drug"),
  alcohol: defineEntry("alcoholic beer wine liquor", "alcohol"),
  tobacco: defineEntry("smoking cigarette cigar vape vaping nicotine", "tobacco"),
  gambling: defineEntry("gamble betting casino lottery poker", "gamble gambling"),
  political: defineEntry("politics election electoral propaganda", "politic"),
  religious: defineEntry("religion worship", "religio"),
  medical: defineEntry("medicine health healthcare pharmaceutical"),
  financial: defineEntry("finance investment crypto cryptocurrency"),
  deception: defineEntry("deceptive misinformation disinformation impersonation fraud scam"),
  defamation: defineEntry("defamatory libel slander"),
  advertising: defineEntry("ad advert advertisement marketing promotion promotional", "advertis advertiz"),
  endorsement: defineEntry("testimonial sponsorship sponsored", "endors"),
  commercial: defineEntry("commerce merchandise", "commercial"),
};

export type Category = keyof typeof CATEGORY_ENTRIES;

export const UNRELATED_WORDS: readonly string[] = [
  "unisex",
  "essex",
  "sussex",
  "middlesex",
  "sextet",
  "sextant",
  "vendors",
  "audit",
];

export const CATEGORIES: Thesaurus<Category> = new Thesaurus(CATEGORY_ENTRIES, UNRELATED_WORDS);

export const CHANNELS: Thesaurus<string> = new Thesaurus<string>({
  web: defineEntry("website www online internet"),
  social: defineEntry("social_media social_network"),
  app: defineEntry("application mobile"),
  email: defineEntry("newsletter"),
  tv: defineEntry("television"),
  radio: defineEntry("fm"),
  streaming: defineEntry("stream podcast vod"),
  cinema: defineEntry("film movie theatrical"),
  game: defineEntry("gaming video_game"),
  print: defineEntry("newspaper magazine book"),
  outdoor: defineEntry("billboard out_of_home ooh"),
  packaging: defineEntry("package"),
  internal: defineEntry("intranet"),
});

export const RIGHTS: readonly string[] = [OUTPUT_GENERATION, "model_training", "fine_tuning", "voice_cloning"];

/** Returns the terms of `use` that can name a category. The standard's own use cases are left to the license class. */
export function listCategoryTerms({ categories, channel, use_case }: IntendedUse): string[] {
  return omitBlank(...categories, channel, USE_CASES.some((standard) => standard === use_case) ? "" : use_case);
}
