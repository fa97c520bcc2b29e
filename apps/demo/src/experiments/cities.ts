export interface Coordinates {
  lat: number
  lng: number
}

export interface City extends Coordinates {
  name: string
  country: string
}

/** Keyed by row index. */
export type CityTable = Map<number, City>

/** One row of the `cities.json` that the build emits. */
export type CityRow = [name: string, country: string, lat: number, lng: number]

const EARTH_RADIUS_KM = 6371
const RADIANS = Math.PI / 180

export async function loadCities(signal: AbortSignal): Promise<CityTable> {
  const response = await fetch('cities.json', { signal }).catch(() => undefined)
  if (!response?.ok) throw new Error('The table of cities did not load. Check that the server is running.')
  const rows: CityRow[] = await response.json()
  return new Map(rows.map(([name, country, lat, lng], row) => [row, { name, country, lat, lng }]))
}

/** Returns a copy of `table` in which only the row at `rowIndex` differs. */
export function moveCity(table: CityTable, rowIndex: number): CityTable {
  const city = table.get(rowIndex)
  return city ? new Map(table).set(rowIndex, { ...city, lat: city.lat + 0.01 }) : table
}

/** The task that each tab runs against its own copy of the table. */
export function findNearestCity(
  table: CityTable,
  point: Coordinates,
): { city: City; km: number } | undefined {
  let nearest: { city: City; km: number } | undefined
  for (const city of table.values()) {
    const km = computeDistanceKm(point, city)
    if (!nearest || km < nearest.km) nearest = { city, km }
  }
  return nearest
}

function computeDistanceKm(a: Coordinates, b: Coordinates): number {
  const haversine = (degrees: number) => Math.sin((degrees * RADIANS) / 2) ** 2
  const chord =
    haversine(b.lat - a.lat) +
    Math.cos(a.lat * RADIANS) * Math.cos(b.lat * RADIANS) * haversine(b.lng - a.lng)
  return 2 * EARTH_RADIUS_KM * Math.asin(Math.sqrt(chord))
}
