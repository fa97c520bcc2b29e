const MIN_FRAME_INTERVAL_MS = 12
const MAX_FRAME_INTERVAL_MS = 100
/** The frame interval as a multiple of the cost of a frame. Drawing shares the main thread with the transfer. */
const INTERVAL_COST_FACTOR = 12

/** Draws on request, at a frame rate that falls as the cost of a frame rises. */
export class FrameScheduler {
  readonly #draw: () => boolean
  #isScheduled = false
  #nextFrameAtMs = 0
  #meanCostMs = 0

  /** @param draw Returns whether another frame is needed. */
  constructor(draw: () => boolean) {
    this.#draw = draw
  }

  requestFrame(): void {
    if (this.#isScheduled) return
    this.#isScheduled = true
    setTimeout(() => requestAnimationFrame(() => this.#drawFrame()), this.#nextFrameAtMs - performance.now())
  }

  /** Bypasses the throttle, for user input. */
  requestImmediateFrame(): void {
    requestAnimationFrame(() => this.#draw() && this.requestFrame())
  }

  #drawFrame(): void {
    this.#isScheduled = false
    const startedAtMs = performance.now()
    const isAnimating = this.#draw()
    this.#meanCostMs += (performance.now() - startedAtMs - this.#meanCostMs) / 8
    const intervalMs = this.#meanCostMs * INTERVAL_COST_FACTOR
    this.#nextFrameAtMs =
      startedAtMs + Math.min(MAX_FRAME_INTERVAL_MS, Math.max(MIN_FRAME_INTERVAL_MS, intervalMs))
    if (isAnimating) this.requestFrame()
  }
}
