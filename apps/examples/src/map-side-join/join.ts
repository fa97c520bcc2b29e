export interface CityRow {
  readonly country: string
  readonly admin1: string
}

/** The ids of the two broadcasts to join, and the tab to send the result to. */
export interface JoinTask {
  readonly citiesId: string
  readonly regionsId: string
  readonly driverId: string
}

/** Inner-joins `cities` with `regionNames` on the region code, and counts the cities of each region. */
export function countCitiesByRegion(
  cities: readonly CityRow[],
  regionNames: ReadonlyMap<string, string>,
): Map<string, number> {
  const counts = new Map<string, number>()
  for (const { country, admin1 } of cities) {
    const regionName = regionNames.get(`${country}.${admin1}`)
    if (regionName === undefined) continue
    const key = `${regionName}, ${country}`
    counts.set(key, (counts.get(key) ?? 0) + 1)
  }
  return counts
}
