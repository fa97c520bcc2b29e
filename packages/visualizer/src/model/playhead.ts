import type { Recording } from './recording.ts'
import type { Replay, TimedSnapshot } from './replay.ts'

/** The displayed position in a recording: live, or a point of a replay that is playing or paused. */
export class Playhead {
  readonly recording: Recording
  #replay: Replay | undefined
  #positionMs = 0
  /** While playing, the caller's clock at `#positionMs`. */
  #runningSinceMs: number | undefined

  constructor(recording: Recording) {
    this.recording = recording
  }

  get mode(): 'live' | 'playing' | 'paused' {
    if (!this.#replay) return 'live'
    return this.#runningSinceMs === undefined ? 'paused' : 'playing'
  }

  get positionMs(): number {
    return this.#positionMs
  }

  /** From 0 to 1. Live is 1. */
  get fraction(): number {
    return this.#replay?.durationMs ? this.#positionMs / this.#replay.durationMs : 1
  }

  play(nowMs: number): void {
    if (this.fraction >= 1) this.seek(0)
    this.#runningSinceMs = nowMs
  }

  pause(): void {
    this.#runningSinceMs = undefined
  }

  seek(fraction: number): void {
    this.#replay ??= this.recording.createReplay()
    this.#positionMs = fraction * this.#replay.durationMs
    this.pause()
  }

  goLive(): void {
    this.#replay = undefined
    this.pause()
  }

  /** Returns the snapshot at `nowMs`, or `undefined` when live. A replay that reaches its end goes live. */
  advance(nowMs: number): TimedSnapshot | undefined {
    if (this.#runningSinceMs !== undefined) {
      this.#positionMs += nowMs - this.#runningSinceMs
      this.#runningSinceMs = nowMs
      if (this.fraction >= 1) this.goLive()
    }
    return this.#replay?.seek(this.#positionMs)
  }
}
