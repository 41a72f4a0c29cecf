import { readFileSync } from "node:fs";
import { getBOMEncoding, TextDecoder } from "@exodus/bytes/encoding-lite.js";
import { InputError, messageOf } from "./errors.ts";

/**
 * A byte order mark overrides `encoding`. Bytes that are not valid in the encoding become U+FFFD or, with `fatal`, an
 * error.
 */
export function readText(file: string, { encoding = "utf-8", fatal = false } = {}): string {
  try {
    const bytes = readFileSync(file);
    return new TextDecoder(getBOMEncoding(bytes) ?? encoding, { fatal }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch (error) {
    throw new InputError(`cannot read ${file}: ${messageOf(error).replace(/^\w+: |, \w+( '.*')?$/g, "")}`);
  }
}
