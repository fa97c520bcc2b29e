/** `npm run isolated -- COMMAND [ARGUMENT...]` */
import { runIsolated } from './isolation.ts'

const [command, ...args] = process.argv.slice(2)
if (command) {
  process.exitCode = await runIsolated(command, args)
} else {
  console.error('Usage: npm run isolated -- COMMAND [ARGUMENT...]')
  process.exitCode = 2
}
