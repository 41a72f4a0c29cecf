import { createRequire } from "node:module";
import { promisify } from "node:util";
import { Server, ServerCredentials, status } from "@grpc/grpc-js";
import { fromJSON } from "@grpc/proto-loader";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";

const protos = createRequire(import.meta.url)("../../node_modules/@google-cloud/firestore/build/protos/v1.json");
const service = fromJSON(protos, { longs: Number })["google.firestore.v1.Firestore"];

const keyOf = (name) => ({ collection: name.split("/").at(-2), id: name.split("/").at(-1) });
const timeOf = (version) => ({ seconds: Number(version.replace("memory-", "")) });
const stringsOf = ({ arrayValue }) => (arrayValue.values ?? []).map(({ stringValue }) => stringValue);
const now = () => ({ seconds: Math.floor(Date.now() / 1000) });

function documentOf(name, { body, version }) {
  return { name, fields: { body: { stringValue: body } }, createTime: { seconds: 1 }, updateTime: timeOf(version) };
}

/** Finds documents by their tags as Firestore does, without reading all the others. */
export class IndexedStore extends MemoryStore {
  byTag = new Map();

  async commit(writes, reads) {
    for (const { collection, id, tags } of writes)
      for (const tag of tags) this.byTag.set(tag, (this.byTag.get(tag) ?? new Set()).add(`${collection}/${id}`));
    return super.commit(writes, reads);
  }

  scan(collection, scan) {
    if (!scan.tags) return super.scan(collection, scan);
    const tagged = new MemoryStore();
    for (const path of scan.tags.flatMap((tag) => [...(this.byTag.get(tag) ?? [])]))
      if (this.written.has(path)) tagged.written.set(path, this.written.get(path));
    return tagged.scan(collection, scan);
  }
}

/**
 * Serves a MemoryStore by the three Firestore calls that the ledger makes. It is for large ledgers: the emulator has no
 * indexes, and takes seconds for each query among 100,000 documents.
 */
export async function serveAsFirestore(store) {
  const server = new Server();
  server.addService(service, {
    async batchGetDocuments(call) {
      const { documents: names, mask } = call.request;
      for (const [i, stored] of (await store.get(names.map(keyOf))).entries()) {
        const found = stored && { ...documentOf(names[i], stored), ...(mask && { fields: {} }) };
        call.write({ readTime: now(), ...(found ? { found } : { missing: names[i] }) });
      }
      call.end();
    },
    async runQuery(call) {
      const { from, where, startAt, limit } = call.request.structuredQuery;
      const found = await store.scan(from[0].collectionId, {
        tags: where && stringsOf(where.fieldFilter.value),
        after: startAt && keyOf(startAt.values[0].referenceValue).id,
        limit: limit.value,
      });
      const collection = `${call.request.parent}/${from[0].collectionId}`;
      for (const stored of found)
        call.write({ readTime: now(), document: documentOf(`${collection}/${stored.id}`, stored) });
      call.write({ readTime: now() });
      call.end();
    },
    async commit({ request }, answer) {
      const all = request.writes.map(({ update: { name, fields } = {}, delete: absent, currentDocument }) => ({
        ...keyOf(name ?? absent),
        body: fields?.body?.stringValue,
        tags: fields?.tags && stringsOf(fields.tags),
        expected: currentDocument.updateTime && `memory-${currentDocument.updateTime.seconds}`,
      }));
      const versions = await store.commit(
        all.filter(({ tags }) => tags),
        all.filter(({ tags }) => !tags),
      );
      if (versions === "conflict") return answer({ code: status.FAILED_PRECONDITION });
      answer(null, { commitTime: now(), writeResults: versions.map((each) => ({ updateTime: timeOf(each) })) });
    },
  });
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure());
  return { host: `127.0.0.1:${port}`, stop: () => server.forceShutdown() };
}
