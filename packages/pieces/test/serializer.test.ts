import { runInNewContext } from 'node:vm'
import * as fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { deserialize, serialize } from '#pieces'
import { LIMITS, MiB } from '#protocol'

const roundTrip = (value) => deserialize(serialize(value))
const createNestedArray = (levels) => Array.from({ length: levels }).reduce((inner) => [inner], 0)

function getSerializeError(value) {
  try {
    serialize(value)
  } catch (error) {
    return error
  }
}

describe('a value round-trips with the same type', () => {
  test.each(
    Object.entries({
      primitives: [null, undefined, true, 0, -0, Number.NaN, -Infinity, 2 ** 53, 0.1, -(2 ** 31) - 1, ''],
      'undefined alone': undefined,
      bigints: [0n, -1n, 2n ** 63n, -(7n ** 900n)],
      'lone surrogates': { '\ud800': ['a\udc00', `${'long '.repeat(50)}\ud83d`] },
      'byte order marks': ['\ufeff', `\ufeff${'é'.repeat(500)}`],
      'keys that objects inherit': JSON.parse('{"constructor":1,"toJSON":2,"hasOwnProperty":3}'),
      dates: [new Date(-1), new Date(8.64e15), new Date(Number.NaN)],
      regexps: [/a\/b/giu, Object.assign(/x/y, { lastIndex: 3 })],
      'holes and named properties': Object.assign(new Array(3), { 0: 1, 2: undefined, name: 'x' }),
      'empty containers': [{}, [], new Map(), new Set(), new Uint8Array(), new ArrayBuffer(0)],
      'no prototype': Object.assign(Object.create(null), { a: 1 }),
      views: [new Float64Array([1, -0]), new BigInt64Array([-1n]), new DataView(new ArrayBuffer(3))],
      'a Buffer': { data: Buffer.from('pooled') },
      'boxed primitives': [Object(-0), Object('a\ud800'), Object(false), Object(5n)],
      'integers of each width': [5, 7, 8, 15, 16, 31, 32].flatMap((bits) => [
        2 ** bits - 1,
        2 ** bits,
        -(2 ** bits),
        -(2 ** bits) - 1,
      ]),
      'strings of each width': [12, 13, 31, 32, 64, 65, 255, 256, 65_536].flatMap((length) => [
        'a'.repeat(length),
        'é😀'.padEnd(length),
      ]),
      'long sparse arrays': [Object.assign(new Array(5000), { 7: 1 })],
      'the deepest nesting': createNestedArray(LIMITS.nesting),
    }),
  )('%s', (_name, value) => expect(roundTrip(value)).toStrictEqual(value))

  test('anything', async () => {
    const anything = fc.anything({
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withNullPrototype: true,
      withSparseArray: true,
      withTypedArray: true,
      stringUnit: 'binary',
    })
    await fc.assert(
      fc.property(anything, (value) => void expect(roundTrip(value)).toStrictEqual(value)),
      { seed: 1, numRuns: 500 },
    )
  })

  test.each([
    new RangeError('out of range', { cause: new Error('inner') }),
    new AggregateError([new TypeError('first'), 2], 'both'),
    new DOMException('stopped', 'AbortError'),
    Object.assign(new Error('no such file'), { code: 'ENOENT', name: 'SystemError' }),
  ])('the error %s', (error) => {
    const copy = roundTrip(error)
    expect(copy).toStrictEqual(error)
    expect([copy.stack, Object.keys(copy), copy.errors]).toEqual([
      error.stack,
      Object.keys(error),
      error.errors,
    ])
  })

  test('an error of a subclass has its built-in base class, and keeps its name, properties and cycles', () => {
    class ParseError extends SyntaxError {
      line = 3
      get name() {
        return 'ParseError'
      }
    }
    const error = new ParseError('bad row')
    error.cause = error
    const copy = roundTrip(error)
    expect([copy.constructor, copy.name, copy.message, copy.line]).toEqual([
      SyntaxError,
      'ParseError',
      'bad row',
      3,
    ])
    expect(copy.cause).toBe(copy)
  })

  test('a Map that a getter modifies has the entries that it had before', () => {
    const map = new Map()
    map.set(1, {
      get size() {
        return map.set(2, 2).size
      },
    })
    expect(roundTrip([map, 'next'])).toEqual([new Map([[1, { size: 2 }]]), 'next'])
  })

  test('a __proto__ key stays a key', () => {
    const copy = roundTrip(JSON.parse('[{"__proto__":{"a":1}},{"__proto__":2}]'))
    expect(JSON.stringify(copy)).toBe('[{"__proto__":{"a":1}},{"__proto__":2}]')
    expect(Object.getPrototypeOf(copy[0])).toBe(Object.prototype)
  })

  test('cycles and shared references', () => {
    const root = { list: [], map: new Map(), set: new Set(), date: new Date(0) }
    root.list.push(root.list, root, root.date)
    root.map.set(root.map, root.set.add(root.set))
    const copy = roundTrip(root)
    expect(copy.list[0]).toBe(copy.list)
    expect(copy.list[1]).toBe(copy)
    expect(copy.list[2]).toBe(copy.date)
    expect(copy.map.get(copy.map)).toBe(copy.set)
    expect(copy.set.has(copy.set)).toBe(true)
  })

  test('shared objects with equal content stay distinct', () => {
    const objects = Array.from({ length: 1000 }, () => ({}))
    const [first, second] = roundTrip([objects, [...objects]])
    expect(new Set(first).size).toBe(1000)
    expect(first.every((object, index) => object === second[index])).toBe(true)
  })

  test('more shapes than there are numbers for them', () => {
    const rows = Array.from({ length: 4000 }, (_, row) => ({
      [`a${row % 2000}`]: { [`b${row % 2000}`]: row },
    }))
    expect(roundTrip(rows)).toEqual(rows)
  })

  test('a view includes only the bytes that it spans', () => {
    const bytes = serialize([new Uint16Array([1, 2, 3, 4]).subarray(1, 3)])
    const [copy] = deserialize(bytes)
    bytes.fill(0)
    expect(new Uint16Array(copy.buffer)).toEqual(new Uint16Array([2, 3]))
  })

  test('a value from another realm', () => {
    const value = runInNewContext('({ map: new Map([[1, [new Date(5), new Uint8Array(1)]]]) })')
    expect(roundTrip(value)).toStrictEqual({ map: new Map([[1, [new Date(5), new Uint8Array(1)]]]) })
  })
})

describe('a value is rejected with the path to the offending part', () => {
  class City {}
  class Registry extends Map {}
  const detached = new Uint8Array(4)
  structuredClone(detached, { transfer: [detached.buffer] })
  const outOfBounds = new Uint8Array(new ArrayBuffer(8, { maxByteLength: 8 }), 4, 4)
  outOfBounds.buffer.resize(2)

  test.each([
    ['value.rows[1].format is a function', { rows: [0, { format() {} }] }],
    ['value.get("Oslo") is an instance of City', new Map([['Oslo', new City()]])],
    ['value.keys()[…] is a symbol', new Map([[Symbol(), 1]])],
    ['value["a b"][0] is an instance of Registry', { 'a b': new Set([new Registry()]) }],
    ['value.photo is a Blob', { photo: new Blob([]) }],
    ['value[0] has a symbol as a key', [{ [Symbol()]: 1 }]],
    ['value is an instance of an unnamed class', Object.create({ inherited: 1 })],
    ['value is a Map with the extra property "note"', Object.assign(new Map(), { note: 1 })],
    ['value.error.cause is a function', { error: new Error('', { cause() {} }) }],
    ['value[0] is an instance of Symbol', [Object(Symbol())]],
    ['value is a String with the extra property "note"', Object.assign(Object('ab'), { note: 1 })],
    ['value[0] is a view of a resizable buffer', [outOfBounds]],
    ['value[0] has a detached buffer', [detached]],
  ])('%s', (message, value) => {
    expect(getSerializeError(value)).toMatchObject({
      code: 'unserializable',
      message: expect.stringContaining(message),
    })
  })

  test('past the limits', () => {
    expect(getSerializeError(createNestedArray(100_000))).toMatchObject({
      code: 'limit',
      message: expect.stringContaining('500'),
    })
    const huge = new Array(10_000).fill('x'.repeat(MiB))
    expect(getSerializeError(huge)).toMatchObject({
      code: 'limit',
      message: expect.stringContaining('512 MiB'),
    })
  })
})

describe('the number of parts is limited', () => {
  const limitError = (limit) =>
    expect.objectContaining({ code: 'limit', message: expect.stringContaining(limit) })

  test.each([
    ['structuredObjects', (count) => Array.from({ length: count - 1 }, () => [])],
    ['structuredItems', (count) => new Array(count).fill(0)],
  ])('by %s, when serializing and when deserializing', (limit, createValue) => {
    const [atLimit, pastLimit] = [createValue(1000), createValue(1001)]
    const bytesPastLimit = serialize(pastLimit)
    const spy = vi.spyOn(LIMITS, limit, 'get').mockReturnValue(1000)
    onTestFinished(() => spy.mockRestore())
    expect(roundTrip(atLimit)).toEqual(atLimit)
    expect(() => serialize(pastLimit)).toThrow(limitError('1000'))
    expect(() => deserialize(bytesPastLimit)).toThrow(limitError('1000'))
  })

  test('before an array that declares 200 million items is read', () => {
    expect(() => deserialize(Uint8Array.fromHex('dd0bebc20100'))).toThrow(limitError('100000000 items'))
  })
})

test('an ImageData is a format error on a platform without that class', () => {
  const bytes = Uint8Array.fromHex('96100101a473726762c0c0')
  expect(() => deserialize(bytes)).toThrow(expect.objectContaining({ code: 'format' }))
})

test('an entry with a new shape and a new shared object changes no bytes far from it', () => {
  const regions = Array.from({ length: 50 }, (_, region) => ({ name: `region ${region}` }))
  const rows = new Map(
    Array.from({ length: 5000 }, (_, id) => [id, { id, at: { x: id }, in: regions[id % 50] }]),
  )
  const before = serialize(rows)
  const twice = { other: true }
  const after = serialize(rows.set(3, { ...rows.get(3), extra: [twice, twice] }))
  const tail = before.length - 500
  expect(Buffer.compare(after.subarray(-tail), before.subarray(-tail))).toBe(0)
})

test('each buffer of a decoded value is reported', () => {
  const buffers = []
  const [view, buffer] = deserialize(serialize([new Int8Array(1), new ArrayBuffer(2)]), (each) =>
    buffers.push(each),
  )
  expect(buffers).toHaveLength(2)
  expect(buffers[0]).toBe(view.buffer)
  expect(buffers[1]).toBe(buffer)
})

test('the encoding matches format 1', () => {
  const row = { name: 'Å', at: -0 }
  const value = new Map([[1, [row, { name: '\ud800', at: new Date(5) }, row, -255n, new Uint8Array([7])]]])
  expect(Buffer.from(serialize(value)).toString('hex')).toMatchInlineSnapshot(
    `"9301019600930ccd524e9503cdb24592a46e616d65a26174a2c385910a93cdb245920ba8225c756438303022920605920dcd524e9309a26666c39308aa55696e74384172726179c40107"`,
  )
})

test('long strings and buffers keep their order among short items and shared objects', () => {
  const shared = ['é字😀'.repeat(3000), 1]
  const value = [
    'a',
    'x'.repeat(5000),
    shared,
    new Uint8Array(9000).fill(7),
    shared,
    2,
    'y'.repeat(4096),
    'z',
  ]
  const copy = deserialize(serialize(value))
  expect(copy).toEqual(value)
  expect(copy[2]).toBe(copy[4])
})
