export type * from './events.ts'
export type { RandomSource } from './random.ts'
export { Scheduler } from './scheduler.ts'
export { PieceLocationIndex } from './tracker/piece-location-index.ts'
