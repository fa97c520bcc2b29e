/** The edge of the public API: every argument is validated here, once, and gets its default. */
import * as v from 'valibot'
import {
  IceServerSchema,
  KiB,
  LIMITS,
  type Logger,
  MiB,
  NULL_LOGGER,
  STORAGE_LEVELS,
  STRATEGY_NAMES,
  TabcastError,
  type TabId,
  TabIdSchema,
} from '#protocol'
import type { ConnectOptions } from './api.ts'
import type { ProgressListener } from './progress.ts'

// The message of each schema below completes "expected ...".

function createIntegerSchema(min: number, max?: number) {
  return v.message(
    v.pipe(v.number(), v.safeInteger(), v.minValue(min), v.maxValue(max ?? Number.MAX_SAFE_INTEGER)),
    max === undefined ? `an integer of at least ${min}` : `an integer from ${min} to ${max}`,
  )
}

function createTextSchema(maxLength: number) {
  return v.pipe(
    v.string('a string'),
    v.maxLength(maxLength, `at most ${maxLength} characters`),
    // Neither of these survives a round trip through UTF-8.
    v.check((input) => input.isWellFormed(), 'a string without an unpaired surrogate'),
    v.check((input) => !input.startsWith('\uFEFF'), 'a string that does not start with a byte order mark'),
  )
}

function createChoiceSchema<const Choice extends string>(choices: readonly Choice[]) {
  return v.picklist(choices, `one of ${choices.map((choice) => `"${choice}"`).join(', ')}`)
}

function createFunctionSchema<Callback>() {
  return v.custom<Callback>((input) => typeof input === 'function', 'a function')
}

const positiveNumber = v.message(v.pipe(v.number(), v.gtValue(0)), 'a number above 0')
const flag = v.optional(v.boolean('true or false'))
const name = v.pipe(createTextSchema(LIMITS.nameCharacters), v.nonEmpty('a string that is not empty'))
const httpUrl = v.pipe(
  createTextSchema(LIMITS.urlCharacters),
  v.check(
    (input) => /^https?:\/\//i.test(input) && URL.canParse(input),
    'an absolute URL that starts with http:// or https://',
  ),
)
// `instanceof` would reject a signal from an iframe.
const signal = v.optional(
  v.custom<AbortSignal>((input) => getTypeName(input) === 'AbortSignal', 'an AbortSignal'),
)
const transferOptions = { signal, onProgress: v.optional(createFunctionSchema<ProgressListener>()) }
const keepVersions = v.optional(createIntegerSchema(1), 8)

/** By method. */
const OPTION_SCHEMAS = {
  connect: v.object({
    tracker: httpUrl,
    // `parseKey` validates it.
    key: v.optional(v.any(), ''),
    label: v.optional(createTextSchema(LIMITS.labelCharacters), ''),
    store: v.optional(v.union([name, v.literal(false)], 'a name, or false'), 'default'),
    memoryBytes: v.optional(positiveNumber, 256 * MiB),
    diskBytes: v.optional(
      v.message(v.pipe(v.number(), v.minValue(0)), 'a number of at least 0'),
      Number.POSITIVE_INFINITY,
    ),
    uploadBytesPerSecond: v.optional(positiveNumber, Number.POSITIVE_INFINITY),
    stallTimeoutMs: v.optional(positiveNumber, 30_000),
    iceServers: v.optional(v.message(v.array(IceServerSchema), 'a list of { urls, username?, credential? }')),
    token: v.optional(createTextSchema(KiB)),
    wrapLink: v.optional(createFunctionSchema<ConnectOptions['wrapLink']>()),
    logger: v.optional(
      v.custom<Logger>(
        (input) => Object.keys(NULL_LOGGER).every((level) => typeof Object(input)[level] === 'function'),
        'an object with the methods debug, info, warn and error',
      ),
      NULL_LOGGER,
    ),
  }),
  broadcast: v.object({
    name: v.optional(name),
    meta: v.optional(v.unknown()),
    pieceSize: v.optional(createIntegerSchema(KiB, LIMITS.pieceBytes / 4)),
    compress: v.optional(flag.wrapped, true),
    storageLevel: v.optional(createChoiceSchema(STORAGE_LEVELS)),
    strategy: v.optional(createChoiceSchema(STRATEGY_NAMES), 'mesh'),
    mirror: v.optional(
      v.pipe(
        httpUrl,
        v.check((input) => !/^\w+:\/\/[^/?#]*@/.test(input), 'a URL without a user name or password'),
      ),
    ),
    requireMirror: flag,
    keepVersions,
    ...transferOptions,
  }),
  republish: v.object({ keepVersions, ...transferOptions }),
  watch: v.object({ complete: flag, ...transferOptions }),
  value: v.object({ copy: flag, ...transferOptions }),
  workerValue: v.object({ copy: flag, shared: flag, ...transferOptions }),
  pieces: v.object({ payloadOrder: flag, signal }),
  prefetch: v.object({ pin: flag, ...transferOptions }),
  stream: v.object({
    path: v.optional(v.string('a string')),
    joined: flag,
    start: v.optional(createIntegerSchema(0), 0),
    end: v.optional(createIntegerSchema(0)),
    ...transferOptions,
  }),
  delivered: v.object({ executors: v.optional(createIntegerSchema(0), 1), departed: flag, signal }),
  unpersist: v.object({ blocking: flag, signal }),
  destroy: v.object({ blocking: flag, signal }),
  /** Every method that takes only `WaitOptions`. */
  wait: v.object({ signal }),
}

const ARGUMENT_SCHEMAS = {
  name,
  id: v.message(v.pipe(v.string(), v.nonEmpty()), 'the id of a broadcast, a string'),
  event: createChoiceSchema(['state', 'broadcast', 'removed', 'warning', 'message', 'room']),
  tabId: v.custom<TabId>(
    (input) => v.is(TabIdSchema, input),
    'the id of a tab, as mesh.tabId or mesh.tabs() gives it',
  ),
  listener: createFunctionSchema(),
  uploadBytesPerSecond: positiveNumber,
}

/** The values of these options may hold a credential, so error messages omit them. */
const SECRET_OPTIONS = ['tracker', 'token', 'mirror', 'iceServers']

export type ParsedOptions<Method extends keyof typeof OPTION_SCHEMAS> = v.InferOutput<
  (typeof OPTION_SCHEMAS)[Method]
>
export type ClientConfig = ParsedOptions<'connect'>
export type PublishConfig = ParsedOptions<'broadcast'>

/** For a platform that adds options of its own. */
export const CONNECT_OPTION_SCHEMAS = OPTION_SCHEMAS.connect.entries

export function parseOptions<Method extends keyof typeof OPTION_SCHEMAS>(
  method: Method,
  options: unknown,
): ParsedOptions<Method> {
  return parseOptionsObject(OPTION_SCHEMAS[method], options)
}

/** Rejects unknown keys too, since a misspelt option would otherwise be ignored. */
export function parseOptionsObject<Schema extends v.ObjectSchema<v.ObjectEntries, undefined>>(
  schema: Schema,
  options: unknown = {},
): v.InferOutput<Schema> {
  const knownKeys = Object.keys(schema.entries)
  if (!['Object', 'Module'].includes(getTypeName(options))) {
    throw new TabcastError(
      'bad-argument',
      `Invalid options: expected an object with any of ${knownKeys.join(', ')}, received ${describeValue(options, true)}.`,
    )
  }
  const unknownKey = Object.keys(options as object).find((key) => !knownKeys.includes(key))
  if (unknownKey !== undefined) {
    throw new TabcastError(
      'bad-argument',
      `Unknown option ${describeValue(unknownKey)}: expected any of ${knownKeys.join(', ')}.`,
    )
  }
  const result = v.safeParse(schema, options, { abortEarly: true })
  if (result.success) return result.output
  const [issue] = result.issues
  const path = v.getDotPath(issue) ?? ''
  if (issue.type === 'object' && issue.path?.length === 1)
    throw new TabcastError('bad-argument', `Missing option ${path}.`)
  throw createValidationError(`option ${path}`, issue, SECRET_OPTIONS.includes(String(issue.path?.[0].key)))
}

export function assertArgument(parameter: keyof typeof ARGUMENT_SCHEMAS, input: unknown): void {
  const { issues } = v.safeParse(ARGUMENT_SCHEMAS[parameter], input, { abortEarly: true })
  if (issues) throw createValidationError(parameter, issues[0], false)
}

function createValidationError(
  subject: string,
  issue: v.BaseIssue<unknown>,
  isSecret: boolean,
): TabcastError {
  return new TabcastError(
    issue.type === 'max_length' ? 'limit' : 'bad-argument',
    `Invalid ${subject}: expected ${issue.message}, received ${describeValue(issue.input, isSecret)}.`,
  )
}

export function describeValue(input: unknown, isSecret = false): string {
  if (typeof input === 'string')
    return isSecret || input.length > 64 ? `a string of ${input.length} characters` : JSON.stringify(input)
  return Object(input) === input ? `a value of type ${getTypeName(input)}` : String(input)
}

function getTypeName(input: unknown): string {
  return Object.prototype.toString.call(input).slice('[object '.length, -1)
}
