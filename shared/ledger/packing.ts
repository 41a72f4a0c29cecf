/** How a space's blocks and cool-downs are stored: as raw DEFLATE, in base64. Blocks repeat so much that they shrink to a tenth. */
import { deflateRawSync, inflateRawSync } from "node:zlib";
import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import { IpSet } from "../ip/index.ts";
import { type Block, block } from "./documents.ts";

interface Packing<T> {
  pack(value: T): string;
  unpack(packed: string): T;
}

/** A process rereads a space for every commit, and to pack and unpack all of it anew would be most of its work. */
function packing<T extends object>(
  remembered: number,
  encode: (value: T) => Buffer,
  decode: (bytes: Buffer) => T,
): Packing<T> {
  const [packedForms, recent] = [new WeakMap<T, string>(), new Map<string, T>()];
  const remember = (value: T, packed: string): [T, string] => {
    packedForms.set(value, packed);
    recent.delete(packed);
    if (recent.set(packed, value).size > remembered) recent.delete(recent.keys().next().value ?? "");
    return [value, packed];
  };
  return {
    pack: (value) => remember(value, packedForms.get(value) ?? deflateRawSync(encode(value)).toString("base64"))[1],
    unpack: (packed) =>
      remember(recent.get(packed) ?? decode(inflateRawSync(Buffer.from(packed, "base64"))), packed)[0],
  };
}

const blockList = z.array(block);
export const packedBlocks = packing<readonly Block[]>(
  4,
  (blocks) => Buffer.from(JSON.stringify(blocks)),
  (bytes) => parseJson(blockList, bytes.toString()),
);
export const packedSets = packing<IpSet>(
  0,
  (set) => Buffer.from(set.pack(), "base64"),
  (bytes) => IpSet.unpack(bytes.toString("base64")),
);
