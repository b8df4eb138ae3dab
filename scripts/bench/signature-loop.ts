// A child process that verifies one signature in a loop. It receives a duration in seconds and replies with the rate.
import sodium from "sodium-native";
import { encodeSigStructure } from "../../src/core/cose/sign1.ts";
import { createClaimSource, createIssuer } from "./statements.ts";

const issuer = createIssuer();
const { message, payload } = await createClaimSource([issuer])();
const signed = Buffer.from(encodeSigStructure(message.protectedBytes, payload));
const signature = Buffer.from(message.signature);
const key = Buffer.from(issuer.signer.publicKey.x);

process.on("message", (seconds: number) => {
  const deadline = performance.now() + 1000 * seconds;
  let verificationCount = 0;
  for (; performance.now() < deadline; verificationCount++) {
    if (!sodium.crypto_sign_verify_detached(signature, signed, key)) throw new Error("a valid signature was rejected");
  }
  process.send?.(verificationCount / seconds);
});
process.send?.("ready");
