/** The API's OpenAPI document, from the schemas that check its queries and its answers. */

import * as z from "zod";
import { VERSION } from "../shared/base/version.ts";
import { API_ROOT, ENDPOINTS } from "./api.ts";
import { ANSWERS, failure } from "./schemas.ts";

function response(description: string, schema: z.ZodType): object {
  const { $schema: _, ...described } = z.toJSONSchema(schema, { io: "output" });
  return { description, content: { "application/json": { schema: described } } };
}

function parametersOf(query: z.ZodObject): object[] {
  const { properties = {}, required = [] } = z.toJSONSchema(query, { io: "input" });
  return Object.entries(properties).map(([name, schema]) => ({
    ...{ name, in: "query", required: required.includes(name), schema },
    description: typeof schema === "object" ? schema.description : undefined,
  }));
}

export function openApiDocument(): object {
  const paths = [...ENDPOINTS].map(([path, { summary, query }]) => {
    const responses = {
      200: response(summary, ANSWERS[path]),
      400: response("A parameter is wrong. The message names it.", failure),
      default: response("The request is refused, or the ledger cannot be read.", failure),
    };
    return [API_ROOT + path, { get: { operationId: path, summary, parameters: parametersOf(query), responses } }];
  });
  return {
    openapi: "3.1.0",
    info: { title: "ipledger", version: VERSION, description: "Reads the ledger. It can change nothing." },
    paths: Object.fromEntries(paths),
    components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
    security: [{}, { token: [] }],
  };
}
