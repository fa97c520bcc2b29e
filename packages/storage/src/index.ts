export { measureDisk } from './catalog.ts'
export { openStore } from './open-store.ts'
export type * from './storage-backend.ts'
export type * from './store.ts'
