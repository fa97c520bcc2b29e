import { createCipheriv } from 'node:crypto'

/** Incompressible bytes that are the same on every run. */
export function createSeededBytes(length, seed = 0) {
  return new Uint8Array(
    createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(length)),
  )
}
