export { createTransport } from './connection-manager.ts'
export type * from './link.ts'
export type { WebRtc } from './peer-connection.ts'
