import { html, LitElement, nothing, type PropertyValues, svg, type TemplateResult } from 'lit'
import type { Broadcast } from 'tabcast'
import { type City, type CityTable, type Coordinates, findNearestCity } from '../experiments/cities.ts'
import { getSampleMeta } from '../room/broadcast-meta.ts'
import type { DemoPeer } from '../room/peer.ts'
import { describeError } from '../tasks/describe-error.ts'
import { renderHint } from './controls.ts'

/** The map's coordinates are degrees, and it omits the poles. */
const MAX_LATITUDE = 76
const MIN_LATITUDE = -57
const DOT_SPACING_DEGREES = 2

interface QueryResult {
  readonly label: string
  readonly point: Coordinates
  readonly nearest: ReturnType<typeof findNearestCity>
  /** The changed row in this peer's copies of the previous version and of this one. */
  readonly oldRow: City | undefined
  readonly newRow: City | undefined
}

/** Spark's typical use of a broadcast variable: each tab runs its own task against its copy of one table. */
class CitiesQuery extends LitElement {
  static override properties = {
    peers: { hasChanged: havePeersChanged },
    mapPath: { state: true },
    errorMessage: { state: true },
  }
  declare broadcast: Broadcast
  /** The peers in this page that have the table. */
  declare peers: DemoPeer[]
  declare mapPath: string | undefined
  declare errorMessage: string | undefined
  /** `undefined` while a peer's first query runs. */
  readonly #resultByPeer = new Map<DemoPeer, QueryResult | undefined>()

  protected override createRenderRoot(): HTMLElement {
    return this
  }

  protected override willUpdate(changed: PropertyValues<this>): void {
    if (changed.has('peers'))
      void this.#runQueries(this.peers.filter((peer) => !this.#resultByPeer.has(peer)))
  }

  protected override render(): TemplateResult {
    const results = this.peers.flatMap((peer) => this.#resultByPeer.get(peer) ?? [])
    return html`
      ${renderChangedRow(results)}
      ${renderHint(this.errorMessage ?? 'Each tab takes a point of its own and finds the nearest city in its copy of the table.')}
      <svg class="map" viewBox="-170 ${-MAX_LATITUDE} 350 ${MAX_LATITUDE - MIN_LATITUDE}" role="img" aria-label="Map of the table’s cities">
        <path d=${this.mapPath ?? ''} />
        ${results.map(({ nearest }) => nearest && svg`<circle cx=${nearest.city.lng} cy=${-nearest.city.lat} r="2.6" />`)}
      </svg>
      <table>
        <thead><tr><th>Tab</th><th>Point</th><th>Nearest city</th></tr></thead>
        <tbody>
          ${results.map(
            ({ label, point, nearest }) => html`
              <tr>
                <td><bdi>${label}</bdi></td>
                <td>${formatCoordinates(point, 1)}</td>
                <td>${nearest && html`<bdi>${nearest.city.name}</bdi>, ${nearest.city.country} <small>${Math.round(nearest.km)} km</small>`}</td>
              </tr>
            `,
          )}
        </tbody>
      </table>
      <footer>
        <button @click=${() => this.#runQueries(this.peers)}>Query again</button>
        <small>
          A quarter of the cities in <a href="https://www.geonames.org/" rel="noreferrer" target="_blank">GeoNames</a>,
          <a href="https://creativecommons.org/licenses/by/4.0/" rel="noreferrer" target="_blank">CC BY 4.0</a>
        </small>
      </footer>
    `
  }

  async #runQueries(peers: DemoPeer[]): Promise<void> {
    for (const peer of peers) this.#resultByPeer.set(peer, this.#resultByPeer.get(peer))
    for (const peer of peers) {
      try {
        await this.#runQuery(peer)
      } catch (error) {
        // An executor can drop out during its query.
        if (peer.mesh.state !== 'closed') this.errorMessage = describeError(error)
      }
    }
  }

  async #runQuery(peer: DemoPeer): Promise<void> {
    const readTable = async (id: string) =>
      peer.isComplete(id) ? ((await peer.broadcasts.get(id)?.value()) as CityTable | undefined) : undefined
    const table = await readTable(this.broadcast.id)
    if (!table) return
    const { change } = getSampleMeta(this.broadcast) ?? {}
    const oldRow = change && (await readTable(change.previousId))?.get(change.rowIndex)
    const newRow = change && table.get(change.rowIndex)
    const point = pickPointNearCity(table)
    this.#resultByPeer.set(peer, {
      label: peer.mesh.label,
      point,
      nearest: findNearestCity(table, point),
      oldRow,
      newRow,
    })
    this.mapPath ??= createMapPath(table)
    this.requestUpdate()
  }
}

customElements.define('cities-query', CitiesQuery)

function renderChangedRow(results: QueryResult[]): unknown {
  const city = results[0]?.newRow
  if (!city) return nothing
  const renderRow = ({ label, oldRow, newRow }: QueryResult) => html`
    <tr>
      <td><bdi>${label}</bdi></td>
      <td>${oldRow ? formatCoordinates(oldRow, 2) : 'Did not have it'}</td>
      <td><b>${newRow && formatCoordinates(newRow, 2)}</b></td>
    </tr>
  `
  return html`
    <table class="changed-row">
      <caption>One row changed: <bdi>${city.name}</bdi>, ${city.country}</caption>
      <thead><tr><th>As read by</th><th>Old version</th><th>New version</th></tr></thead>
      <tbody>${results.map(renderRow)}</tbody>
    </table>
  `
}

function formatCoordinates({ lat, lng }: Coordinates, digitCount: number): string {
  return `${lat.toFixed(digitCount)}°, ${lng.toFixed(digitCount)}°`
}

function havePeersChanged(peers: DemoPeer[], previous: DemoPeer[] | undefined): boolean {
  return peers.length !== previous?.length || peers.some((peer, index) => peer !== previous[index])
}

function pickPointNearCity(table: CityTable): Coordinates {
  const { lat, lng } = table.get(Math.floor(Math.random() * table.size)) ?? { lat: 0, lng: 0 }
  return { lat: lat + 2 * Math.random() - 1, lng: lng + 2 * Math.random() - 1 }
}

/** Returns an SVG path with a dot in every grid cell that has a city, which outlines the continents. */
function createMapPath(table: CityTable): string {
  const snapToGrid = (degrees: number) => DOT_SPACING_DEGREES * Math.round(degrees / DOT_SPACING_DEGREES)
  const dots = Array.from(table.values(), ({ lat, lng }) => `M${snapToGrid(lng)} ${snapToGrid(-lat)}h0`)
  return [...new Set(dots)].join('')
}
