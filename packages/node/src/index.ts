export * from '#client/public'
export type { BroadcastUsage } from '#storage'
export { connect, type NodeConnectOptions } from './connect.ts'
export { openFile } from './open-file.ts'
export {
  defaultDirectory,
  deleteStore,
  type ListStoresOptions,
  listStores,
  type NodeStoreInfo,
} from './stores.ts'
