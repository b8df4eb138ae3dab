import { type Command, InvalidArgumentError } from "commander";
import { printReport } from "../output.ts";

// Defines commands that send one request to the registry's API at --service, authenticated with BEFOREHAND_TOKEN.

type Handlers = typeof import("../commands/pregen-call.ts");

export function addListCommand(
  parent: Command,
  usage: string,
  path: string,
  description: string,
  handlerName?: "listEvents",
): Command {
  return addApiCommand(parent, usage, `GET ${path}`, description, handlerName).option(
    "--after <next>",
    "continue from an earlier page's `next`",
  );
}

/**
 * Positional arguments fill the `:name` parameters of `route`. The others, and options in snake case, become members.
 * @param handlerName The export of pregen-call.ts to run. "signed" runs `callRoute`, and always prints JSON.
 */
export function addApiCommand(
  parent: Command,
  usage: string,
  route: string,
  description: string,
  handlerName: keyof Handlers | "signed" = "callRoute",
): Command {
  const command = parent.command(usage).description(description);
  return command.action(async () => {
    const [method, template] = route.split(" ") as [string, string];
    const members: Record<string, unknown> = Object.fromEntries([
      ...command.registeredArguments.map((argument, i) => [argument.name(), command.processedArgs[i]]),
      ...command.options.flatMap((option) => {
        const value = command.getOptionValue(option.attributeName());
        const memberValue = value === "none" && option.flags.endsWith("|none>") ? null : value;
        return memberValue === undefined ? [] : [[option.name().replaceAll("-", "_"), memberValue]];
      }),
    ]);
    const path = template.replace(/:(\w+)/g, (_, name) => {
      const segment = members[name] as string;
      delete members[name];
      // URL normalization would remove these segments, and select another route.
      if (/^\.{0,2}$/.test(segment)) command.error(`error: the argument '${name}' is empty, or only dots`);
      return encodeURIComponent(segment);
    });
    const flags = command.optsWithGlobals();
    const handlers = await import("../commands/pregen-call.ts");
    const report = await handlers[handlerName === "signed" ? "callRoute" : handlerName]({
      method,
      path,
      members,
      flags,
    });
    printReport(report, flags.json === true || handlerName === "signed");
  });
}

export function parseYesOrNo(text: string): boolean {
  if (text !== "yes" && text !== "no") throw new InvalidArgumentError("Expected yes or no.");
  return text === "yes";
}

export function parseCommaList(text: string): string[] {
  return text === "" ? [] : text.split(",").map((item) => item.trim());
}
