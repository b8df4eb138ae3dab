// npm run worker: runs the service on local workerd with development keys. BEFOREHAND_* variables are forwarded to it.
import { parseArgs } from "node:util";
import { getLocalKeyVariables, startWranglerDev } from "./wrangler.ts";

const { values } = parseArgs({
  options: { port: { type: "string", default: "8080" }, data: { type: "string", default: ".wrangler/local" } },
});
const forwardedVariables = Object.entries(process.env).filter(([name]) => name.startsWith("BEFOREHAND_")) as [
  string,
  string,
][];
const variables = { ...getLocalKeyVariables(values.data), ...Object.fromEntries(forwardedVariables) };

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => process.exit());
const { url, child } = await startWranglerDev({ directory: values.data, variables, port: Number(values.port) });
console.log(`Listening on ${url}. The log and its development keys are in ${values.data}.`);
child.stdout.pipe(process.stdout);
child.stderr.pipe(process.stderr);
child.once("exit", (code) => process.exit(code ?? 1));
