/** Reads an export, which may be larger than any string, and whose history may not fit in memory as objects. */

import { deflateRawSync, inflateRawSync } from "node:zlib";
import { JSONParser } from "@streamparser/json";
import { InputError, within } from "../../shared/base/errors.ts";
import { readInPieces } from "../../shared/base/files.ts";
import { type Export, parseExport } from "../../shared/ledger/transfer.ts";

const ITEMS_IN_A_PAGE = 500;

/** A long list, compressed. The file is read only once, since it may be a pipe. */
class PackedList {
  private readonly packed: Buffer[] = [];
  private open: unknown[] = [];

  add(item: unknown): void {
    if (this.open.push(item) < ITEMS_IN_A_PAGE) return;
    // A copy, since zlib's result keeps a larger buffer alive.
    this.packed.push(Buffer.from(deflateRawSync(JSON.stringify(this.open), { level: 1 })));
    this.open = [];
  }

  *pages(): Generator<unknown[]> {
    for (const page of this.packed) yield JSON.parse(inflateRawSync(page).toString());
    yield this.open;
  }
}

export function readExport(file: string): Export {
  const [owners, history] = [new PackedList(), new PackedList()];
  const parser = new JSONParser({ paths: ["$", "$.owners.*", "$.history.*"] });
  let rest: unknown;
  parser.onValue = ({ value, parent, stack }) => {
    if (stack.length === 0) rest = value;
    else if (Array.isArray(parent)) (stack[1]?.key === "owners" ? owners : history).add(parent.pop());
  };
  return within(file, () => {
    try {
      for (const piece of readInPieces(file)) parser.write(piece);
    } catch (error) {
      // The parser's own message quotes the input.
      throw error instanceof InputError ? error : new InputError("is not JSON");
    }
    if (rest === undefined) throw new InputError("is not JSON");
    return parseExport(
      rest,
      () => owners.pages(),
      () => history.pages(),
    );
  });
}
