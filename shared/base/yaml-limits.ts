import { Lexer, Parser } from "yaml";
import { InputError } from "./errors.ts";

/** A CRD's schema, the deepest thing that a manifest has, takes under half of this. */
const MOST_LEVELS = 200;
/** The library takes some hundred bytes for each. These are about 5 MB of ordinary manifests. */
const MOST_TOKENS = 1_000_000;

/** Returns YAML or JSON as it is, unless parsing it would exhaust the stack or the memory. */
export function withinYamlLimits(text: string, name: string): string {
  const parser = new Parser();
  let tokens = 0;
  for (const lexeme of new Lexer().lex(text)) {
    Array.from(parser.next(lexeme));
    if (parser.stack.length > MOST_LEVELS)
      throw new InputError(`${name}: is nested more than ${MOST_LEVELS} levels deep`);
    if (++tokens > MOST_TOKENS) throw new InputError(`${name}: has more than a million tokens of YAML: split it`);
  }
  return text;
}
