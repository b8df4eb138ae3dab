import { signWithSodium } from "../../platform/sodium.ts";
import { serveThread } from "../../platform/thread.ts";

serveThread(signWithSodium);
