import { deflateRawSync, inflateRawSync } from "node:zlib";

/** Raw DEFLATE, in base64, so that it fits into a JSON document. */
export function compress(data: Buffer | string): string {
  return deflateRawSync(data).toString("base64");
}

export function decompress(packed: string): Buffer {
  return inflateRawSync(Buffer.from(packed, "base64"));
}
