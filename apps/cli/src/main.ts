#!/usr/bin/env node
import { Command } from 'commander'
import { description, version } from '../../../package.json'
import { addDestroyCommand } from './commands/destroy.ts'
import { addDuCommand } from './commands/du.ts'
import { addGetCommand } from './commands/get.ts'
import { addHoldCommand } from './commands/hold.ts'
import { addListCommand } from './commands/list.ts'
import { addPruneCommand } from './commands/prune.ts'
import { addPublishCommand } from './commands/publish.ts'
import { addRollbackCommand } from './commands/rollback.ts'
import { addRoomCommand } from './commands/room.ts'
import { addServe } from './commands/serve.ts'
import { addUnpersistCommand } from './commands/unpersist.ts'
import { EXIT_CODES_HELP, runAndExit } from './exit.ts'
import { printError } from './terminal.ts'

const EXAMPLE_HELP = `
Example:
  tabcast serve --lan
  tabcast room --tracker http://192.168.1.20:4700 --out room.key
  tabcast publish ./lesson --key-file room.key
  tabcast get 'http://192.168.1.20:4700/#tce1_...'`

const program = new Command('tabcast')
  .description(description)
  .version(version)
  .exitOverride()
  .configureOutput({
    outputError: (text) =>
      printError(
        'bad-argument',
        text
          .replace(/^error: /, '')
          .trim()
          .replaceAll('\n', ' '),
      ),
  })
  .addHelpText('after', EXAMPLE_HELP)
  .addHelpText('after', EXIT_CODES_HELP)

for (const addCommand of [
  addServe,
  addRoomCommand,
  addPublishCommand,
  addHoldCommand,
  addGetCommand,
  addListCommand,
  addRollbackCommand,
  addUnpersistCommand,
  addDestroyCommand,
  addDuCommand,
  addPruneCommand,
]) {
  addCommand(program)
}

await runAndExit(() => program.parseAsync())
