import { closeSync, openSync, readSync } from "node:fs";
import { getBOMEncoding, TextDecoder } from "@exodus/bytes/encoding-lite.js";
import { InputError, messageOf } from "./errors.ts";

/** A parser takes many times a file's size in memory, and nothing that is read whole has reason to be larger. */
const MOST_CHARACTERS = 10_000_000;
const BYTES_IN_A_PIECE = 256 * 1024;

/** Bytes that are not valid in the encoding become U+FFFD. */
export function readText(file: string, { encoding = "utf-8" } = {}): string {
  let text = "";
  for (const piece of readInPieces(file, { encoding, fatal: false })) {
    text += piece;
    if (text.length > MOST_CHARACTERS) throw new InputError(`${file}: is larger than 10 MB`);
  }
  return text.replace(/\r\n?/g, "\n");
}

/** A byte order mark overrides `encoding`. */
export function* readInPieces(file: string, { encoding = "utf-8", fatal = true } = {}): Generator<string> {
  const buffer = Buffer.allocUnsafe(BYTES_IN_A_PIECE);
  let fd: number | undefined;
  try {
    fd = openSync(file, "r");
    let bytes = buffer.subarray(0, readSync(fd, buffer));
    const decoder = new TextDecoder(getBOMEncoding(bytes) ?? encoding, { fatal });
    for (; bytes.length > 0; bytes = buffer.subarray(0, readSync(fd, buffer)))
      yield decoder.decode(bytes, { stream: true });
    yield decoder.decode();
  } catch (error) {
    throw new InputError(`cannot read ${file}: ${messageOf(error).replace(/^\w+: |, \w+( '.*')?$/g, "")}`);
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
