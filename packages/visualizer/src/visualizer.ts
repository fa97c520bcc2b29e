import { html, LitElement, nothing, type PropertyValues } from 'lit'
import type { Broadcast, Mesh } from 'tabcast'
import { FrameScheduler } from './frame-scheduler.ts'
import { createDisplayNames } from './model/display-names.ts'
import { computeMetrics } from './model/metrics.ts'
import { Playhead } from './model/playhead.ts'
import type { TimedSnapshot } from './model/replay.ts'
import { listVisibleRows } from './model/swarm-snapshot.ts'
import { RoomObserver } from './room-observer.ts'
import { drawChart } from './views/draw-chart.ts'
import { drawMesh } from './views/draw-mesh.ts'
import { drawTransfers } from './views/draw-transfers.ts'
import { MatrixPainter } from './views/matrix-painter.ts'
import { renderMatrix, renderMatrixTitle } from './views/matrix-view.ts'
import { renderMetrics } from './views/metrics-view.ts'
import {
  CHART_LEGEND,
  MATRIX_LEGEND,
  MESH_LEGEND,
  renderChartCanvas,
  renderMeshCanvas,
  renderPanel,
} from './views/panels-view.ts'
import { type PieceListing, renderPiece } from './views/piece-view.ts'
import type { Scene } from './views/scene.ts'
import { styles } from './views/styles.ts'
import { createSurface, type Palette, resolvePalette, type Surface } from './views/surface.ts'
import { renderTimeline } from './views/timeline-view.ts'

/** Only the animated transfers are drawn on every frame. The rest of the scene is redrawn at this interval. */
const SCENE_INTERVAL_MS = 150

/**
 * Shows a broadcast spreading through a room: the mesh, which tab has which piece, and a timeline to replay it.
 * It records from the moment that it has a `mesh`, and fetches only the manifest, when a piece is selected.
 *
 * @example
 * import 'tabcast/visualizer'
 * const view = document.createElement('tabcast-visualizer')
 * view.mesh = mesh
 * document.body.append(view)
 * view.broadcast = await mesh.latest('cities')
 */
export class TabcastVisualizer extends LitElement {
  static override styles = styles
  static override properties = { mesh: { attribute: false }, broadcast: { attribute: false } }

  /** The mesh whose room is observed. */
  declare mesh: Mesh | undefined
  /** The broadcast to show. Without one, the element shows the room's tabs and links. */
  declare broadcast: Broadcast | undefined

  readonly #frameScheduler = new FrameScheduler(() => this.#drawFrame())
  readonly #matrixPainter = new MatrixPainter()
  readonly #darkSchemeQuery = matchMedia('(prefers-color-scheme: dark)')
  readonly #reducedMotionQuery = matchMedia('(prefers-reduced-motion: reduce)')
  readonly #resizeObserver = new ResizeObserver(() => this.#redraw())
  readonly #intersectionObserver = new IntersectionObserver((entries) => {
    this.#isOnScreen = entries.some((entry) => entry.isIntersecting)
    this.#redraw()
  })
  #roomObserver: RoomObserver | undefined
  #playhead: Playhead | undefined
  #scene: Scene | undefined
  #palette: Palette | undefined
  #selectedPiece: number | undefined
  #listing: PieceListing | undefined
  #isOnScreen = true
  #isSceneStale = true
  #nextSceneAtMs = 0

  override connectedCallback(): void {
    super.connectedCallback()
    this.#resizeObserver.observe(this)
    this.#intersectionObserver.observe(this)
    this.#darkSchemeQuery.addEventListener('change', this.#redraw)
    this.requestUpdate()
  }

  override disconnectedCallback(): void {
    super.disconnectedCallback()
    this.#resizeObserver.disconnect()
    this.#intersectionObserver.disconnect()
    this.#darkSchemeQuery.removeEventListener('change', this.#redraw)
    this.#stopObserving()
  }

  protected override willUpdate(changed: PropertyValues<this>): void {
    if (changed.has('mesh')) this.#stopObserving()
    const isStarting = !this.#roomObserver && this.isConnected
    if (isStarting && this.mesh)
      this.#roomObserver = new RoomObserver(this.mesh, () => this.#invalidateScene())
    if (isStarting || changed.has('broadcast')) {
      const recording = this.broadcast && this.#roomObserver?.getRecording(this.broadcast)
      this.#playhead = recording && new Playhead(recording)
      this.#selectedPiece = this.#listing = undefined
      this.#redraw()
    }
    this.#scene = this.#createScene()
  }

  protected override render(): unknown {
    const scene = this.#scene
    const playhead = this.#playhead
    if (!scene) return nothing
    if (!playhead) return html`<span id="probe" hidden></span>${renderMeshCanvas(scene)}`
    const { piece, metrics, rows } = scene
    const chartLegend = metrics.idealMs === undefined ? { reader: CHART_LEGEND.reader } : CHART_LEGEND
    const hasCorruption = rows.some((row) => row.corruptPieceCount > 0)
    const meshLegend = hasCorruption ? { ...MESH_LEGEND, corrupt: 'Sent corrupt pieces' } : MESH_LEGEND
    return html`
      <span id="probe" hidden></span>
      ${renderMetrics(metrics)}
      <div class="pair">
        ${renderPanel('Mesh', meshLegend, renderMeshCanvas(scene))} ${renderPanel('Completion', chartLegend, renderChartCanvas(scene))}
      </div>
      ${renderPanel(renderMatrixTitle(scene, this.#selectPiece), MATRIX_LEGEND, renderMatrix(scene, this.#selectPiece))}
      ${piece === undefined ? nothing : renderPiece(scene, piece, this.#listing ?? '', () => this.#closePiece())}
      ${renderTimeline(playhead, this.#redraw)}
    `
  }

  #stopObserving(): void {
    this.#roomObserver?.stop()
    this.#roomObserver = this.#playhead = undefined
  }

  #invalidateScene(): void {
    this.#isSceneStale = true
    this.#frameScheduler.requestFrame()
  }

  readonly #redraw = (): void => {
    this.#palette = undefined
    this.#isSceneStale = true
    this.#nextSceneAtMs = 0
    this.#frameScheduler.requestImmediateFrame()
  }

  readonly #selectPiece = (piece: number | undefined): void => {
    this.#selectedPiece = piece
    if (this.broadcast && this.#listing === undefined) void this.#loadListing(this.broadcast)
    this.#redraw()
  }

  /** The Close button is about to be removed, so the focus moves to the matrix. */
  #closePiece(): void {
    this.renderRoot.querySelector<HTMLElement>('.cells')?.focus()
    this.#selectPiece(undefined)
  }

  async #loadListing(broadcast: Broadcast): Promise<void> {
    this.#listing = 'Fetching the list of checksums…'
    const listing = await broadcast.pieces().catch(() => 'The list of checksums is not available.')
    if (broadcast === this.broadcast) this.#listing = listing
    this.#redraw()
  }

  #getDisplayedSnapshot({ recorder, displayTimeMs }: RoomObserver): TimedSnapshot {
    const live = { swarm: this.#playhead?.recording.live ?? recorder.room, timestampMs: displayTimeMs }
    return this.#playhead?.advance(performance.now()) ?? live
  }

  #createScene(): Scene | undefined {
    if (!this.#roomObserver) return undefined
    const { swarm } = this.#getDisplayedSnapshot(this.#roomObserver)
    const ownTab = this.mesh?.tabId
    return {
      swarm,
      rows: listVisibleRows(swarm, ownTab),
      names: createDisplayNames(swarm.rows),
      metrics: computeMetrics(swarm),
      piece: this.#selectedPiece,
      ownTab,
    }
  }

  /** Returns whether another frame is needed. */
  #drawFrame(): boolean {
    this.#isSceneStale ||= this.#playhead?.mode === 'playing'
    if (this.#isSceneStale && performance.now() >= this.#nextSceneAtMs) this.#drawScene()
    return this.#drawTransfers() || this.#isSceneStale || this.#playhead?.mode === 'playing'
  }

  #drawScene(): void {
    // The text is updated off screen too, for screen readers.
    this.requestUpdate()
    this.performUpdate()
    this.#isSceneStale = false
    this.#nextSceneAtMs = performance.now() + SCENE_INTERVAL_MS
    if (!this.#scene || !this.#isOnScreen) return
    const [mesh, matrix, chart] = [
      this.#getSurface('mesh'),
      this.#getSurface('matrix'),
      this.#getSurface('chart'),
    ]
    if (mesh) drawMesh(mesh, this.#scene)
    if (matrix) this.#matrixPainter.paint(matrix, this.#scene)
    if (chart) drawChart(chart, this.#scene)
  }

  #drawTransfers(): boolean {
    const surface = this.#isOnScreen && !this.#reducedMotionQuery.matches && this.#getSurface('transfers')
    if (!surface || !this.#scene || !this.#roomObserver) return false
    const isAnimating = drawTransfers(
      surface,
      this.#scene.rows,
      this.#getDisplayedSnapshot(this.#roomObserver),
    )
    return isAnimating && this.#playhead?.mode !== 'paused'
  }

  #getSurface(id: 'mesh' | 'transfers' | 'matrix' | 'chart'): Surface | undefined {
    const canvas = this.renderRoot.querySelector<HTMLCanvasElement>(`#${id}`)
    const probe = this.renderRoot.querySelector<HTMLElement>('#probe')
    if (!canvas || !probe) return undefined
    this.#palette ??= resolvePalette(probe)
    return createSurface(canvas, this.#palette)
  }
}
