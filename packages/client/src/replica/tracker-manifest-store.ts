import { inflateAndVerifyPiece } from '#pieces'
import {
  type BroadcastId,
  type Bytes,
  concatBytes,
  fromBase64,
  type Keyring,
  type PieceRef,
  TRACKER_BATCH_BYTES,
  toBase64,
} from '#protocol'
import type { TrackerClient } from '../tracker/tracker-client.ts'

const PART_BYTES = TRACKER_BATCH_BYTES / 2

/** A mirror serves only the payload, so the tracker stores the manifest of a mirrored broadcast, encrypted. */
export class TrackerManifestStore {
  readonly #tracker: TrackerClient
  readonly #keyring: Keyring

  constructor(tracker: TrackerClient, keyring: Keyring) {
    this.#tracker = tracker
    this.#keyring = keyring
  }

  async upload(id: BroadcastId, manifest: Bytes): Promise<void> {
    for (let part = 0; part * PART_BYTES < manifest.length; part++) {
      const bytes = manifest.subarray(part * PART_BYTES, (part + 1) * PART_BYTES)
      const ciphertext = toBase64(this.#keyring.encrypt(`manifest ${id} ${part}`, bytes))
      await this.#tracker.request('putManifestPart', { id, part, ciphertext })
    }
  }

  /** Returns the manifest's pieces, or `undefined` if the tracker lacks any of them or they do not match `refs`. */
  async download(id: BroadcastId, refs: readonly PieceRef[]): Promise<Bytes[] | undefined> {
    const length = refs.reduce((sum, ref) => sum + ref.length, 0)
    const parts: Bytes[] = []
    for (let part = 0; part * PART_BYTES < length; part++) {
      const ciphertext = await this.#tracker.request('getManifestPart', { id, part })
      const bytes = this.#keyring.decrypt(`manifest ${id} ${part}`, fromBase64(ciphertext ?? ''))
      if (!bytes) return undefined
      parts.push(bytes)
    }
    const manifest = concatBytes(parts)
    let offset = 0
    const pieces = await Promise.all(
      refs.map((ref) => {
        offset += ref.length
        return inflateAndVerifyPiece({
          ...ref,
          bytes: manifest.slice(offset - ref.length, offset),
          deflated: false,
        })
      }),
    )
    return pieces.every((piece) => piece !== undefined) ? pieces : undefined
  }
}
