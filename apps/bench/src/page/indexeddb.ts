/** Copies a file into IndexedDB in batches, with no chunking, hashing or announcing. */
import { createStore, setMany, values } from 'idb-keyval'
import { KiB, MiB } from '#protocol'
import { type AdapterFactory, requireInstance } from './adapter.ts'

const RECORD_BYTES = 256 * KiB
const BATCH_BYTES = 8 * MiB

export const createAdapter: AdapterFactory = ({ pieceBytes = RECORD_BYTES }) => {
  const store = createStore('bare', 'records')

  return {
    createRoom: () => values(store).then(() => ''),
    joinRoom: async () => {},

    async publishValue(value) {
      const file = requireInstance(value, Blob)
      let pendingWrite: Promise<void> | undefined
      for (let start = 0; start < file.size; start += BATCH_BYTES) {
        // Each batch is read while the previous one is written.
        const batch = await file.slice(start, start + BATCH_BYTES).arrayBuffer()
        const records: [number, ArrayBuffer][] = []
        for (let offset = 0; offset < batch.byteLength; offset += pieceBytes) {
          records.push([start + offset, batch.slice(offset, offset + pieceBytes)])
        }
        await pendingWrite
        pendingWrite = setMany(records, store)
      }
      await pendingWrite
      return ''
    },

    readValue: async () => new Blob(await values<ArrayBuffer>(store)),
  }
}
