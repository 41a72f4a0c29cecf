/** How a space's blocks are stored. Their owners and labels repeat so much that they compress to a tenth or less. */
import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import { compress, decompress } from "./compression.ts";
import { type Block, block } from "./documents.ts";

/** A process rereads a space for every commit, and unpacking thousands of blocks would then be most of its work. */
const MOST_REMEMBERED = 4;

const blockList = z.array(block);
const packedForms = new WeakMap<readonly Block[], string>();
let recent: (readonly Block[])[] = [];

function remember(blocks: readonly Block[], packed: string): void {
  packedForms.set(blocks, packed);
  recent = [blocks, ...recent.filter((each) => each !== blocks)].slice(0, MOST_REMEMBERED);
}

export function packBlocks(blocks: readonly Block[]): string | undefined {
  if (blocks.length === 0) return undefined;
  const packed = packedForms.get(blocks) ?? compress(JSON.stringify(blocks));
  remember(blocks, packed);
  return packed;
}

export function unpackBlocks(packed: string): readonly Block[] {
  const blocks =
    recent.find((each) => packedForms.get(each) === packed) ?? parseJson(blockList, decompress(packed).toString());
  remember(blocks, packed);
  return blocks;
}
