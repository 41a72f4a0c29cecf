/** Tables, and the paging of long lists. */

import type { ComponentChildren, JSX } from "preact";
import { Link } from "wouter-preact";
import type { Answer, Path } from "../schemas.ts";
import { type Loading, useApi } from "./data.ts";
import { type Parameters, useLinkWith, useParameters } from "./links.ts";
import { Loaded } from "./parts.tsx";
import { number } from "./words.ts";

/** By heading: what a row shows in that column. */
export type Columns<Row> = Record<string, (row: Row) => ComponentChildren>;

/** On a narrow screen each row becomes a block, whose cells repeat their heading. */
export function Table<Row>({ rows, columns }: { rows: readonly Row[]; columns: Columns<Row> }): JSX.Element {
  const shown = Object.entries(columns).filter(([, cell]) => rows.some((row) => cell(row)));
  return (
    <table>
      <thead>
        <tr>
          {shown.map(([heading]) => (
            <th key={heading} scope="col">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row, i) => (
          <tr key={i}>
            {shown.map(([heading, cell]) => (
              <td key={heading} data-heading={heading}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export interface Page<T> extends Loading<T> {
  /** The parameter of the view's URL that says where this list begins. */
  name: string;
  offset: number;
  limit: number;
}

export function usePage<P extends Path>(path: P, limit: number, parameters: Parameters = {}): Page<Answer<P>> {
  const name = `skip-${path}`;
  const offset = Math.max(0, Math.floor(Number(useParameters()[name])) || 0);
  const { data, error, isPlaceholderData } = useApi(path, { ...parameters, limit, offset });
  return { data, error, isPlaceholderData, name, offset, limit };
}

interface PagedProps<Row> {
  page: Page<{ total: number; items: Row[] }>;
  empty: ComponentChildren;
  children(rows: Row[]): ComponentChildren;
}

export function Paged<Row>({ page, empty, children }: PagedProps<Row>): JSX.Element {
  const [{ name, offset, limit }, linkWith] = [page, useLinkWith()];
  return (
    <Loaded from={page}>
      {({ total, items }) => (
        <>
          {items.length > 0 ? (
            children(items)
          ) : (
            <p class="empty">{total > 0 ? "The list has become shorter." : empty}</p>
          )}
          {total > items.length && (
            <div class="pager">
              {items.length > 0 && (
                <span>
                  {number(offset + 1)}–{number(offset + items.length)} of {number(total)}
                </span>
              )}
              {offset > 0 && (
                <Link class="button" href={linkWith({ [name]: Math.max(0, Math.min(offset, total) - limit) })}>
                  Previous
                </Link>
              )}
              {offset + limit < total && (
                <Link class="button" href={linkWith({ [name]: offset + limit })}>
                  Next
                </Link>
              )}
            </div>
          )}
        </>
      )}
    </Loaded>
  );
}
