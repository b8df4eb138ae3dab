import { expect, test } from "vitest";
import { matchesModel } from "./observation.ts";

test.each([
  ["openai/gpt-5", "gpt-5", true],
  ["openai/gpt-5", "openai:chat:gpt-5", true],
  ["meta-llama/Llama-3", "hf/meta-llama/Llama-3", true],
  ["llama3:8b", "ollama:chat:llama3:8b", true],
  ["openai/gpt-5", "azure/gpt-5", false],
  ["gpt-5", "openai/gpt-5-mini", false],
  ["gpt-5", "openai/not-gpt-5", false],
  ["llama3", "ollama:llama3:70b", false],
])("%s and %s match: %s", (a, b, expected) => {
  expect([matchesModel(a, { id: b }), matchesModel(b, { id: a })]).toEqual([expected, expected]);
});

test("a label matches only exactly", () => {
  expect(matchesModel("candidate", { id: "echo", label: "candidate" })).toBe(true);
  expect(matchesModel("acme/candidate", { id: "echo", label: "candidate" })).toBe(false);
});
