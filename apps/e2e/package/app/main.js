import * as tabcast from 'tabcast'
import 'tabcast/sw'
import 'tabcast/visualizer'
import { transferFile } from './transfer.js'

document.querySelector('output').value = await transferFile(tabcast, location.hash.slice(1))
