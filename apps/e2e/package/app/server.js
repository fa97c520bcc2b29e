import * as tabcast from 'tabcast/node'
import { startTracker } from 'tabcast/tracker'
import { transferFile } from './transfer.js'

const tracker = await startTracker({ port: 0 })
console.log(await transferFile(tabcast, tracker.url, { directory: 'stores' }))
await tracker.close()
