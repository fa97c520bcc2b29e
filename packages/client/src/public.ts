/** What `tabcast` and `tabcast/node` both export, beside their own `connect`. */

export { type Folder, type FolderOptions, folder } from '#pieces'
export {
  createRoom,
  type ErrorCode,
  executorKeyOf,
  formatBytes,
  type IceServer,
  type Kind,
  type PieceRef,
  type StorageLevel,
  type StrategyName,
  TabcastError,
} from '#protocol'
export type { Link, PiecePayload } from '#transport'
export type * from './api.ts'
export type { Broadcast } from './broadcast.ts'
export { isHiddenPath } from './hidden-path.ts'
export type { Listeners, Mesh, Received } from './mesh.ts'
export { createFetch, type PeerFetch, type PeerFetchOptions } from './peer-fetch/create-fetch.ts'
export type * from './room-events.ts'
