/** A page takes several times its size in memory while it is parsed. Pages of 500 set the peak memory of a burst. */
const MOST_OBJECTS = 200;
/** Room for that many large Nodes. */
export const MOST_PAGE_BYTES = 4_000_000;

/** How many objects of one kind to ask for at a time. An object may have up to 1.5 MB, so no fixed number suits all. */
export class PageSize {
  limit = MOST_OBJECTS;

  /** After a page that was too large, or too slow. */
  shrink(): void {
    this.limit = Math.ceil(this.limit / 5);
  }

  /** It grows back only as far as pages like this one would leave room to spare. */
  noteArrival(objects: number, bytes: number): void {
    const fitting = Math.floor((Math.max(objects, 1) * MOST_PAGE_BYTES) / bytes / 2);
    this.limit = Math.max(this.limit, Math.min(MOST_OBJECTS, this.limit * 2, fitting));
  }
}
