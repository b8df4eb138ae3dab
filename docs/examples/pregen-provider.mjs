// Usage: node pregen-provider.mjs URL CREDENTIALS.json [SUBJECT]
// CREDENTIALS.json is what `beforehand pregen sandbox --json` prints.
import { readFile } from "node:fs/promises";
import { NotAllowed, Provider } from "beforehand/pregen";

const [url, credentials, subject = "sbx-allowed"] = process.argv.slice(2);
const { providerId, licenseeId, token, operatorPublicKeyHex } = JSON.parse(await readFile(credentials, "utf8"));
const registry = new Provider({ url, providerId, token, operatorKeys: [operatorPublicKeyHex] });

/** A stub model. `applied` lists only the obligations that it implements. */
function generateImage({ watermark, disclosure }) {
  const marks = [watermark && "<metadata>watermark</metadata>", disclosure && '<text y="20">AI-generated</text>'];
  const output = `<svg xmlns="http://www.w3.org/2000/svg">${marks.filter(Boolean).join("")}</svg>`;
  return { output, applied: { watermark, disclosure } };
}

try {
  const { output, decision, receipt } = await registry.generate(
    {
      subject_id: subject,
      licensee_id: licenseeId,
      prompt: "a portrait in oils",
      model: "example-1",
      modality: "image",
      intended_use: { use_case: "commercial" },
    },
    generateImage,
  );
  console.log(`${output}\nlicence ${decision.license_id}, receipt ${receipt.receipt_hash}`);
} catch (error) {
  if (!(error instanceof NotAllowed)) throw error;
  console.error(error.message);
  process.exitCode = 1;
}
