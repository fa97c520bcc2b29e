/** A task: reads through its tab's mesh, joins one partition, and sends the result to the driver. */
import { connectToPage } from 'tabcast/worker'
import { type CityRow, countCitiesByRegion, type JoinTask } from './join.ts'

addEventListener('message', async ({ data: task }: MessageEvent<JoinTask>) => {
  const mesh = await connectToPage()
  const regionNames = await (await mesh.get<Map<string, string>>(task.regionsId)).value()
  const cities = await (await mesh.get<CityRow[]>(task.citiesId)).value()
  const counts = countCitiesByRegion(cities, regionNames)
  postMessage(`Joined ${cities.length} cities`)
  await mesh.sendMessage(task.driverId, counts)
})
