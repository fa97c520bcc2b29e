export type { ConnectOptions } from './api.ts'
export { connectWithPlatform } from './connect.ts'
export type { Mesh } from './mesh.ts'
export type { ConnectionDiagnosis, Network, Platform } from './platform.ts'
