export { type AttachedTracker, attachTracker } from './attach.ts'
export type { TrackerLogger } from './logger.ts'
export {
  DEFAULT_TRACKER_LIMITS,
  type ServerOptions,
  type TrackerLimits,
  type TrackerOptions,
} from './options.ts'
export { startTracker, type Tracker } from './start.ts'
