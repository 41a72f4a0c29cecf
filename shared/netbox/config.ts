import * as z from "zod";
import { InputError } from "../base/errors.ts";
import { fleetName, parsedBy, secretName, typedObject } from "../base/schema.ts";
import { quote } from "../base/text.ts";
import type { Cidr } from "../ip/index.ts";
import { formatCidr, parseCidr } from "../ip/index.ts";

const slug = z.string().regex(/^[-\w]{1,100}$/, "must be a tag's slug: letters, digits, dashes and underscores");

/** The message leaves the value out, since it may hold a password. */
function baseUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash)
    throw new InputError("must be NetBox's address, such as https://netbox.example.com, with no password or query");
  return url.href.replace(/(\/api)?\/*$/, "");
}

/** NetBox answers a malformed filter with no rows, and not with an error. */
function subnet(text: string): Cidr {
  const cidr = parseCidr(text);
  if (cidr.address !== cidr.first) throw new InputError(`${quote(text)} has host bits set: write ${formatCidr(cidr)}`);
  return cidr;
}

/** One space's part of one NetBox. */
export const netBoxConfig = typedObject({
  space: fleetName,
  url: z.string().transform(parsedBy(baseUrl)),
  tokenFile: z.string().min(1, "is empty").optional(),
  tokenSecret: secretName.optional(),
  caCertificate: z.string().includes("-----BEGIN CERTIFICATE-----", "must be a certificate as PEM text").optional(),
  prefixes: z.array(z.string().transform(parsedBy(subnet))).min(1, "names no prefix"),
  vrfId: z.int().positive().optional(),
  mirror: z.boolean().default(false),
  tag: slug.default("ipledger"),
  poolTag: slug.default("ipledger-pool"),
  scheduled: z.boolean().default(false),
})
  .refine(({ tokenFile, tokenSecret }) => !tokenFile !== !tokenSecret, "set either tokenFile or tokenSecret")
  .refine(({ tag, poolTag }) => tag !== poolTag, "tag and poolTag must differ");

export type NetBoxConfig = z.infer<typeof netBoxConfig>;
