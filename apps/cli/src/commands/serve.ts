/** The options of `tabcast serve`. The server is in `serving.ts`, which is imported lazily. */
import { join } from 'node:path'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { parseBytes, TabcastError } from '#protocol'
import type { ServeFlags } from '../serving.ts'

/** Kubernetes and Docker links set `TABCAST_PORT` to such a URL when a service is named "tabcast". */
const SERVICE_LINK_PATTERN = /^(tcp|udp|sctp):\/\//
const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent']

const HELP = `
Each flag can also be set by its environment variable; use those for secrets. A boolean
variable is true or false. Lists are comma-separated.

Examples:
  tabcast serve --lan
  tabcast serve --lan --port 443 --tls-cert fullchain.pem --tls-key privkey.pem
  tabcast serve --port 4701 --trust-proxy --redis redis://127.0.0.1:6379`

type FlagParser<Value> = (text: string, previous?: Value) => Value

function throwExpected(expected: string): never {
  throw new InvalidArgumentError(`Expected ${expected}.`)
}

/** Rejects an empty value, so that a variable which a script failed to set is not treated as absent. */
const parseText = (text: string): string => text.trim() || throwExpected('a non-empty value')

const parsePort = (text: string): number =>
  /^\d+$/.test(parseText(text)) && Number(text) < 2 ** 16
    ? Number(text)
    : throwExpected('a number up to 65535')

const parseDays = (text: string): number =>
  Number(text) > 0 ? Number(text) : throwExpected('a number above 0')

const parseSize = (text: string): number => parseBytes(text) ?? throwExpected('a size such as 500KiB or 2GiB')

const parseLogLevel = (text: string): string =>
  LOG_LEVELS.find((level) => level === text.trim()) ?? throwExpected(`one of ${LOG_LEVELS.join(', ')}`)

const parseList: FlagParser<string[]> = (text, previous = []) => [
  ...previous,
  ...parseText(text.replaceAll(',', ' ')).split(/\s+/),
]

const parseLimits: FlagParser<Record<string, number>> = (text, previous) => {
  const entries = text.split(',').map((entry) => {
    const [name = '', amount = ''] = entry.split('=')
    return [name.trim(), parseBytes(amount) ?? throwExpected('limits such as rooms=100,roomBytes=16MiB')]
  })
  return { ...previous, ...Object.fromEntries(entries) }
}

/** Creates an option with a `TABCAST_*` variable. Without `parse` it is a boolean flag. */
function createOption<Value>(flags: string, description: string, parse?: FlagParser<Value>): Option {
  const option = new Option(flags, description)
  option.env(`TABCAST_${option.name().replaceAll('-', '_').toUpperCase()}`)
  // Makes `--no-data` an independent flag, which does not overwrite the value of `--data`.
  option.negate = false
  return parse ? option.argParser(parse) : option
}

const OPTIONS_BY_GROUP: Record<string, Option[]> = {
  'Listening:': [
    createOption('--port <number>', '0 picks a free one', parsePort).default(4700),
    createOption('--host <address>', 'the address to listen on (default: 127.0.0.1)', parseText),
    createOption('--lan', 'let other machines connect: make the default host 0.0.0.0'),
    createOption('--tls-cert <file>', 'serve HTTPS with this certificate chain, in PEM', parseText),
    createOption('--tls-key <file>', "the certificate's private key", parseText),
    createOption('--prefix <path>', 'serve everything under this path', parseText),
    createOption('--trust-proxy', "take tabs' addresses from X-Forwarded-For"),
    createOption('--no-demo', 'serve no page'),
  ],
  'Access:': [
    createOption('--origins <list>', 'admit only pages of these origins', parseList),
    createOption('--hostnames <list>', 'admit only tabs that connect to one of these hosts', parseList),
    createOption('--tokens <list>', 'open a new room only for a tab with one of these', parseList),
    createOption('--limits <list>', 'other limits, as in rooms=100,roomBytes=16MiB', parseLimits),
  ],
  'Tabs with no direct route:': [
    createOption(
      '--stun <list>',
      'stun: URLs for tabs to use (default: this server, on its port over UDP)',
      parseList,
    ),
    createOption('--no-stun', 'do not answer STUN requests'),
    createOption('--turn <list>', 'turn: or turns: URLs for tabs to use', parseList),
    createOption('--turn-secret <secret>', "coturn's static-auth-secret", parseText),
    createOption('--relay-rate <size>', 'what each tab may relay in a second (default: 128 MiB)', parseSize),
  ],
  'Records:': [
    createOption('--data <directory>', "store them here (default: in the user's data directory)", parseText),
    createOption('--quota <size>', 'of that directory (default: 1 GiB)', parseSize),
    createOption('--redis <url>', 'store them in Redis, for several processes', parseText),
    createOption('--no-data', 'do not store them'),
    createOption(
      '--expiry-days <number>',
      'delete those of a room with no tab for so long (default: 30)',
      parseDays,
    ),
  ],
  'Monitoring:': [
    createOption('--metrics', 'serve Prometheus metrics at /metrics, beside /healthz'),
    createOption('--json', 'log lines of JSON'),
    createOption(
      '--log-level <level>',
      `${LOG_LEVELS.join(', ')} (default: warn; info with --json)`,
      parseLogLevel,
    ),
  ],
}

export function addServe(program: Command): void {
  if (SERVICE_LINK_PATTERN.test(process.env.TABCAST_PORT ?? '')) delete process.env.TABCAST_PORT
  const command = program
    .command('serve')
    .description('run a tracker and the demo')
    .addHelpText('after', HELP)
  for (const [heading, options] of Object.entries(OPTIONS_BY_GROUP)) {
    for (const option of options) command.addOption(option.helpGroup(heading))
  }
  command.action(async () => {
    parseBooleanVariables(command)
    const { runServer } = await import('../serving.ts')
    await runServer(command.opts<ServeFlags>(), join(import.meta.dirname, '../demo'))
  })
}

/** commander enables a boolean flag whenever its variable is set, even to `false`. */
function parseBooleanVariables(command: Command): void {
  for (const option of command.options) {
    const name = option.attributeName()
    if (!option.isBoolean() || command.getOptionValueSource(name) !== 'env') continue
    const value = process.env[option.envVar ?? '']?.trim() ?? ''
    if (/^(false|no|off|0)$/i.test(value)) command.setOptionValue(name, undefined)
    else if (!/^(true|yes|on|1)$/i.test(value)) {
      throw new TabcastError(
        'bad-argument',
        `Invalid ${option.envVar}: expected true or false, received "${value}".`,
      )
    }
  }
}
