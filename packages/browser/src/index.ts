export * from '#client/public'
export { connect } from './connect.ts'
export { deleteStore, listStores } from './stores.ts'
